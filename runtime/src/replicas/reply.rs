//! Reading a reply to its end before it is passed on, so that a call whose reply breaks off can be sent again.

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tonic::{Status, body::Body};

use crate::call::{self, Response};

/// The rest of a longer reply is passed on as it comes, which bounds the gateway's memory.
const MAX_HELD_BYTES: usize = 1 << 20;
const STREAMING_METHODS: [&str; 1] = ["EnsureMany"];

/// False for streams, whose messages must not wait for the last one.
pub fn is_single(path: &str) -> bool {
    let (service, method) = call::split(path);
    service.starts_with("cloudgate.") && !STREAMING_METHODS.contains(&method)
}

pub async fn read_ahead(response: Response) -> Result<Response, Status> {
    if response.headers().contains_key("grpc-status") {
        return Ok(response);
    }
    let (head, mut body) = response.into_parts();
    let mut frames = Vec::new();
    let mut held_bytes = 0;
    while held_bytes < MAX_HELD_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame?;
        held_bytes += frame.data_ref().map_or(0, |data| data.len());
        frames.push(Ok(frame));
    }
    let rest = (held_bytes >= MAX_HELD_BYTES).then(|| BodyStream::new(body));
    let all = stream::iter(frames).chain(stream::iter(rest).flatten());
    Ok(Response::from_parts(head, Body::new(StreamBody::new(all))))
}

#[cfg(test)]
mod tests {
    use hyper::body::{Bytes, Frame};
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    fn reply(sizes: &[usize], breaks_off: bool) -> Response {
        let mut frames =
            Vec::from_iter(sizes.iter().map(|size| Ok(Frame::data(Bytes::from(vec![7; *size])))));
        frames.push(if breaks_off {
            Err(Status::unknown("reset"))
        } else {
            Ok(Frame::trailers(Default::default()))
        });
        Response::new(Body::new(StreamBody::new(stream::iter(frames))))
    }

    #[tokio::test]
    async fn a_reply_is_passed_on_whole_and_a_short_one_that_breaks_off_is_an_error() {
        for sizes in [&[3, 4][..], &[MAX_HELD_BYTES, 4]] {
            let whole = read_ahead(reply(sizes, false)).await.unwrap().collect().await.unwrap();
            assert!(whole.trailers().is_some());
            assert_eq!(whole.to_bytes().len(), sizes.iter().sum::<usize>());
        }
        assert!(read_ahead(reply(&[3], true)).await.is_err());
        assert!(read_ahead(reply(&[MAX_HELD_BYTES], true)).await.unwrap().collect().await.is_err());
    }

    #[test]
    fn every_stream_of_the_api_is_known() {
        let files = FileDescriptorSet::decode(cloudgate_proto::BARE_DESCRIPTORS).unwrap().file;
        let ours = files.iter().filter(|file| file.package().starts_with("cloudgate."));
        let methods = ours.flat_map(|file| &file.service).flat_map(|service| &service.method);
        let streams = methods.filter(|method| method.server_streaming()).map(|method| method.name());
        assert_eq!(Vec::from_iter(streams), STREAMING_METHODS);
    }
}
