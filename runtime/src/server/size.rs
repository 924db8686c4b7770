//! Refusing a request for its size before it is decoded. Two bytes on the wire can become hundreds in memory.

use std::{collections::HashMap, sync::LazyLock};

use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_types::{DescriptorProto, FileDescriptorSet, field_descriptor_proto::Type};
use tonic::{Status, body::Body};

use crate::call::{self, FRAMING_BYTES, Request};

const MAX_DECODED_BYTES: usize = 256 << 20;
/// A `String` or a `Vec`, and no field takes more.
const FIELD_BYTES: usize = 24;
/// A `BTreeMap` takes room for eleven pairs with its first.
const MAP_BYTES: usize = 11 * 2 * FIELD_BYTES;
/// A shorter request cannot reach the limit, and is not looked at.
const HARMLESS_BYTES: usize = MAX_DECODED_BYTES / MAP_BYTES;

#[derive(Default)]
struct Schema {
    /// By method path, the name of the request's type.
    requests: HashMap<String, String>,
    messages: HashMap<String, DescriptorProto>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    for file in FileDescriptorSet::decode(cloudgate_proto::BARE_DESCRIPTORS).unwrap_or_default().file {
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                schema.requests.insert(path, method.input_type().into());
            }
        }
        schema.add(&format!(".{}", file.package()), &file.message_type);
    }
    schema
});

impl Schema {
    fn add(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type);
            self.messages.insert(name, message.clone());
        }
    }

    /// Adds about what a message would take in memory. Stops where the decoder will, or past the limit.
    /// No type of the API holds itself, so the recursion is as shallow as the schema.
    fn weigh(&self, message: &DescriptorProto, mut wire: &[u8], total: &mut usize) -> Option<()> {
        *total += message.field.len() * FIELD_BYTES;
        let mut previous = 0;
        while !wire.is_empty() && *total <= MAX_DECODED_BYTES {
            let (number, wire_type) = decode_key(&mut wire).ok()?;
            let field = message.field.iter().find(|field| u32::try_from(field.number()) == Ok(number));
            let (Some(field), WireType::LengthDelimited) = (field, wire_type) else {
                skip_field(wire_type, number, &mut wire, DecodeContext::default()).ok()?;
                continue;
            };
            let length = decode_varint(&mut wire).ok()?.try_into().ok()?;
            let value = wire.split_off(..length)?;
            match field.r#type() {
                Type::Message => {
                    let inner = self.messages.get(field.type_name())?;
                    if number != previous && inner.options.as_ref().is_some_and(|it| it.map_entry()) {
                        *total += MAP_BYTES;
                    }
                    self.weigh(inner, value, total)?;
                }
                Type::String | Type::Bytes => *total += FIELD_BYTES + length,
                _ => *total += length * size_of::<i32>(),
            }
            previous = number;
        }
        Some(())
    }

    /// Of every message in the body, since those after the first are decoded too.
    fn decoded_bytes(&self, path: &str, mut body: &[u8]) -> usize {
        let message = self.requests.get(path).and_then(|name| self.messages.get(name));
        let mut total = 0;
        let mut next = || {
            let (framing, rest) = body.split_first_chunk::<FRAMING_BYTES>()?;
            body = rest;
            self.weigh(message?, body.split_off(..call::stated_length(framing))?, &mut total)
        };
        while next().is_some() {}
        total
    }
}

/// The same request, read to its end.
pub(super) async fn bounded(request: Request) -> Result<Request, Status> {
    let (head, body) = request.into_parts();
    let mut body = call::read_request(body).await?;
    if body.len() > HARMLESS_BYTES && SCHEMA.decoded_bytes(head.uri.path(), &body) > MAX_DECODED_BYTES {
        return Err(Status::out_of_range(format!(
            "the request has so many entries that, once decoded, it is larger than the limit of {} MiB",
            MAX_DECODED_BYTES >> 20
        )));
    }
    // Given both at once, the decoder would reserve twice the message's length.
    let parts = [body.split_to(FRAMING_BYTES.min(body.len())), body];
    let frames = futures::stream::iter(parts.map(|part| Ok::<_, Status>(Frame::data(part))));
    Ok(Request::from_parts(head, Body::new(StreamBody::new(frames))))
}

#[cfg(test)]
mod tests {
    use cloudgate_proto::loadbalancer::v1::{ListOrphansRequest, Port, Service};

    use super::*;

    const PATH: &str = "/cloudgate.loadbalancer.v1.LoadBalancerService/ListOrphans";

    fn framed(services: Vec<Service>) -> Vec<u8> {
        let message = ListOrphansRequest { cluster: None, services }.encode_to_vec();
        [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat()
    }

    #[test]
    fn the_estimate_is_close_to_what_empty_entries_take_and_counts_every_message() {
        let body = framed(vec![Service::default(); 1000]);
        let estimate = SCHEMA.decoded_bytes(PATH, &body);
        let real = 1000 * size_of::<Service>();
        assert!((real..2 * real).contains(&estimate), "{estimate} for {real}");
        assert_eq!(SCHEMA.decoded_bytes(PATH, &body.repeat(3)), 3 * estimate);
    }

    #[test]
    fn the_longest_list_of_real_services_is_far_from_the_limit() {
        let service = Service {
            annotations: (0..10).map(|key| (format!("{key:>60}"), "x".repeat(20))).collect(),
            ports: vec![Port { name: "https".into(), port: 443, ..Port::default() }; 5],
            ..Service::default()
        };
        assert!(SCHEMA.decoded_bytes(PATH, &framed(vec![service; 20_000])) < MAX_DECODED_BYTES / 3);
    }

    #[test]
    fn no_type_holds_itself_or_is_wider_than_a_request_that_is_not_looked_at_allows() {
        fn visit(name: &str, depth: usize) {
            let fields = &SCHEMA.messages[name].field;
            assert!(depth < 10 && fields.len() * FIELD_BYTES <= 2 * MAP_BYTES, "{name}");
            for field in fields.iter().filter(|field| field.r#type() == Type::Message) {
                visit(field.type_name(), depth + 1);
            }
        }
        super::super::METHODS.iter().for_each(|path| visit(&SCHEMA.requests[path], 0));
    }
}
