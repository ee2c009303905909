//! What an idle member says. Member 1 leads, and authentication is on.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use prost::encoding::{bytes as field, uint64};

use super::Member;

const LEADER: u64 = 1;
const INDEX: u64 = 100;
const DB_SIZE: u64 = 1 << 20;
/// About as long as etcd's own page.
const PAGE_SIZE: usize = 150 << 10;

/// A protobuf message, field by field as etcd's `rpc.proto` numbers them.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(mut self, tag: u32, value: u64) -> Self {
        uint64::encode(tag, &value, &mut self.0);
        self
    }

    fn bytes(mut self, tag: u32, value: impl Into<Vec<u8>>) -> Self {
        field::encode(tag, &value.into(), &mut self.0);
        self
    }
}

pub async fn call(
    member: &Member,
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error = Infallible> + use<>>> {
    let (head, body) = request.into_parts();
    // Five bytes frame each message.
    let is_empty = body.collect().await?.to_bytes().len() <= 5;
    let method = head.uri.path().rsplit('/').next().unwrap_or_default();
    let (mut frame, mut trailers) = (Vec::new(), HeaderMap::new());
    match answer(member, method, is_empty) {
        Ok(Message(message)) => {
            frame.push(0);
            frame.extend(u32::try_from(message.len())?.to_be_bytes());
            frame.extend(message);
            trailers.insert("grpc-status", 0.into());
        }
        Err((code, why)) => {
            trailers.insert("grpc-status", code.into());
            trailers.insert("grpc-message", why.parse()?);
        }
    }
    let body = Full::from(frame).with_trailers(std::future::ready(Some(Ok(trailers))));
    let response = Response::builder().header("content-type", "application/grpc");
    Ok(response.body(body)?)
}

fn answer(member: &Member, method: &str, is_empty: bool) -> Result<Message, (u16, &'static str)> {
    let cluster = &member.cluster;
    let header = Message::default().number(1, cluster.id);
    let reply = Message::default().bytes(1, header.number(2, member.id()).number(3, 1).0);
    Ok(match method {
        "Range" | "RoleList" => reply,
        "HashKV" => reply.number(2, 1),
        "Authenticate" if is_empty => return Err((3, "etcdserver: authentication failed")),
        "Authenticate" => reply.bytes(2, "token"),
        "Status" => (reply.bytes(2, &*cluster.description.version))
            .number(3, DB_SIZE)
            .number(4, LEADER)
            .number(5, INDEX)
            .number(6, 2)
            .number(7, INDEX)
            .number(9, DB_SIZE),
        "MemberList" => {
            (cluster.description.hosts.iter().zip(1..)).fold(reply, |list, (host, id)| {
                let entry = (Message::default().number(1, id))
                    .bytes(2, host.split('.').next().unwrap_or_default())
                    .bytes(3, format!("https://{host}:2380"))
                    .bytes(4, format!("https://{host}:2379"));
                list.bytes(2, entry.0)
            })
        }
        _ => return Err((12, "the stand-in does not serve this call")),
    })
}

pub fn metrics(member: &Member) -> String {
    let (id, description) = (member.id(), &member.cluster.description);
    let version = &description.version;
    let (minor, _) = version.rsplit_once('.').unwrap_or_default();
    let mut page = format!(
        "etcd_server_has_leader 1\n\
         etcd_server_id{{server_id=\"{id:x}\"}} 1\n\
         etcd_server_version{{server_version=\"{version}\"}} 1\n\
         etcd_cluster_version{{cluster_version=\"{minor}\"}} 1\n"
    );
    for peer in (1..=description.hosts.len() as u64).filter(|peer| *peer != id) {
        page += &format!("etcd_network_active_peers{{Local=\"{id:x}\",Remote=\"{peer:x}\"}} 1\n");
    }
    let filler = "grpc_server_handled_total{grpc_code=\"OK\",grpc_method=\"Range\",grpc_service=\"etcdserverpb.KV\"} 0\n";
    page + &filler.repeat(PAGE_SIZE / filler.len())
}
