/// What the manager's flags tell the controllers.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cluster_domain: String,
    pub operator_image: Option<String>,
    pub etcd_image_repository: String,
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
    pub fn etcd_image(&self, version: crate::api::Version) -> String {
        format!("{}:v{version}", self.etcd_image_repository)
    }
}
