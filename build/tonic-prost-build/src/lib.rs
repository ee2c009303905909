//! The calls that etcd-client's build script makes, answered with protox so that
//! building the operator needs no `protoc`.

use proc_macro2::TokenStream;
use std::io;

pub fn configure() -> Builder {
    Builder
}

pub struct Builder;

impl Builder {
    pub fn build_server(self, wanted: bool) -> Self {
        assert!(!wanted, "this stand-in generates clients only");
        self
    }

    pub fn compile_protos(self, protos: &[&str], includes: &[&str]) -> io::Result<()> {
        let descriptors = protox::compile(protos, includes).map_err(io::Error::other)?;
        prost_build::Config::new()
            .disable_comments(["."])
            .service_generator(Box::new(Clients))
            .compile_fds(descriptors)
    }
}

struct Clients;

impl prost_build::ServiceGenerator for Clients {
    fn generate(&mut self, service: prost_build::Service, out: &mut String) {
        let methods = service.methods.iter().cloned().map(Method).collect();
        let client = tonic_build::CodeGenBuilder::new()
            .emit_package(true)
            .build_transport(false)
            .generate_client(&Service(service, methods), "super");
        out.push_str(&client.to_string());
    }
}

struct Service(prost_build::Service, Vec<Method>);

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.0.name
    }
    fn package(&self) -> &str {
        &self.0.package
    }
    fn identifier(&self) -> &str {
        &self.0.proto_name
    }
    fn methods(&self) -> &[Method] {
        &self.1
    }
    fn comment(&self) -> &[String] {
        &[]
    }
}

struct Method(prost_build::Method);

impl tonic_build::Method for Method {
    type Comment = String;

    fn name(&self) -> &str {
        &self.0.name
    }
    fn identifier(&self) -> &str {
        &self.0.proto_name
    }
    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }
    fn client_streaming(&self) -> bool {
        self.0.client_streaming
    }
    fn server_streaming(&self) -> bool {
        self.0.server_streaming
    }
    fn comment(&self) -> &[String] {
        &[]
    }
    fn request_response_name(&self, module: &str, _: bool) -> (TokenStream, TokenStream) {
        let path = |name: &str| {
            format!("{module}::{name}")
                .parse()
                .expect("prost names are Rust paths")
        };
        (path(&self.0.input_type), path(&self.0.output_type))
    }
}
