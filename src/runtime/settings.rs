use super::pod_template::PodOverrides;
use crate::api::MemberSettings;

/// What the manager's flags tell the controllers.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cluster_domain: String,
    pub operator_image: Option<String>,
    pub etcd_image_repository: String,
    pub etcd_catalog: Option<std::path::PathBuf>,
    /// For the clusters that name none.
    pub windows: Vec<super::windows::Window>,
    pub max_concurrent_rollouts: Option<usize>,
    pub pod_overrides: PodOverrides,
    /// Empty for all namespaces.
    pub namespaces: Vec<String>,
    pub cluster_selector: Option<String>,
    /// This process, as Events name it.
    pub instance: String,
    /// Where the manager's Pod is, if it runs in one.
    pub namespace: Option<String>,
    /// What tells its Pods from the others there.
    pub pod_labels: std::collections::BTreeMap<String, String>,
}

impl Settings {
    pub fn etcd_image(&self, member: &MemberSettings, from_catalog: &[String]) -> String {
        match self.uses_own_image(member, from_catalog) {
            true => member.image.clone(),
            false => format!("{}:v{}", self.etcd_image_repository, member.version),
        }
    }

    /// A member's stored settings may name an image that this manager does not allow.
    pub fn uses_own_image(&self, member: &MemberSettings, from_catalog: &[String]) -> bool {
        !member.image.is_empty()
            && (self.pod_overrides == PodOverrides::All || from_catalog.contains(&member.image))
    }
}
