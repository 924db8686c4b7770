//! Single requests to one vCenter: SOAP at `/sdk`, and JSON at `/rest`, where alone tags are.

use cloudgate_http::{Client, Response};
use http::{HeaderName, HeaderValue, Method, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::OnceCell;
use tracing::Instrument;
use url::Url;

use crate::{
    ApiError, Reference,
    xml::{Element, Markup},
};

/// Every supported vCenter speaks it. It is used until the vCenter has said its own.
const FIRST_VERSION: &str = "6.5";
pub const REST_SESSION: HeaderName = HeaderName::from_static("vmware-api-session-id");

/// The objects whose methods are called. They never change.
pub struct Content {
    pub root_folder: Reference,
    pub property_collector: Reference,
    pub search_index: Reference,
    pub session_manager: Reference,
    version: String,
}

pub struct Link {
    http: Client,
    origin: Url,
    content: OnceCell<Content>,
}

impl Link {
    pub fn new(origin: Url, http: Client) -> Self {
        Self { http, origin, content: OnceCell::new() }
    }

    pub async fn content(&self) -> Result<&Content, ApiError> {
        self.content.get_or_try_init(|| self.read_content()).await
    }

    /// The cheapest call there is. It needs no session.
    pub async fn read_content(&self) -> Result<Content, ApiError> {
        let this = Markup::marked("_this", ("type", "ServiceInstance"), "ServiceInstance");
        let (reply, _) = self.soap("RetrieveServiceContent", vec![this], None).await?;
        let content = reply.into_child("returnval").unwrap_or_default();
        let object = |name| {
            let found = content.child(name).and_then(Reference::of);
            found.ok_or_else(|| ApiError::unreadable(format!("it names no {name}")))
        };
        Ok(Content {
            root_folder: object("rootFolder")?,
            property_collector: object("propertyCollector")?,
            search_index: object("searchIndex")?,
            session_manager: object("sessionManager")?,
            version: content.child("about").map_or(FIRST_VERSION, |about| about.text_of("apiVersion")).into(),
        })
    }

    /// Gives the element that answers `method`, and the session's cookie if the reply sets one.
    pub async fn soap(
        &self,
        method: &'static str,
        arguments: Vec<Markup>,
        cookie: Option<&HeaderValue>,
    ) -> Result<(Element, Option<String>), ApiError> {
        let version = self.content.get().map_or(FIRST_VERSION, |content| &content.version);
        let mut request = http::Request::post(self.url(&["sdk"]).as_str())
            .header(header::CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("soapaction", format!("\"urn:vim25/{version}\""));
        if let Some(cookie) = cookie {
            request = request.header(header::COOKIE, cookie);
        }
        let request = request.body(Markup::envelope(method, arguments).into())?;
        // Every call has the same path, so the span below cannot tell them apart.
        let span = tracing::info_span!("soap", rpc.method = method, server.address = self.origin.host_str());
        let response = cloudgate_http::send(&self.http, request).instrument(span).await?;
        let cookies = response.headers().get_all(header::SET_COOKIE).into_iter();
        let mut pairs = cookies.filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
        let cookie = pairs.find(|pair| pair.starts_with("vmware_soap_session=")).map(Into::into);
        Ok((answer(method, &response)?, cookie))
    }

    /// `path` follows `/rest/com/vmware/cis`. With `action`, that method of the resource is called.
    pub async fn rest<T: DeserializeOwned + Default>(
        &self,
        method: Method,
        path: &[&str],
        action: Option<(&str, &Value)>,
        (proof, value): (HeaderName, HeaderValue),
    ) -> Result<T, ApiError> {
        #[derive(Deserialize)]
        struct Wrapped<T> {
            value: Option<T>,
        }
        let mut url = self.url(&[&["rest", "com", "vmware", "cis"], path].concat());
        url.set_query(action.map(|(name, _)| format!("~action={name}")).as_deref());
        let request = http::Request::builder()
            .method(method)
            .uri(url.as_str())
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json")
            .header("vmware-use-header-authn", "true")
            .header(proof, value)
            .body(action.map(|(_, body)| body.to_string()).unwrap_or_default().into())?;
        let response = cloudgate_http::send(&self.http, request).await?;
        if !response.status().is_success() {
            return Err(ApiError::of_status(&response));
        }
        if response.body().trim_ascii().is_empty() {
            return Ok(T::default());
        }
        let wrapped: Wrapped<T> = serde_json::from_slice(response.body()).map_err(ApiError::unreadable)?;
        Ok(wrapped.value.unwrap_or_default())
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.origin.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(segments);
        }
        url
    }
}

/// An empty answer means "none", so it counts only if it is the answer to this very method.
pub fn answer(method: &str, response: &Response) -> Result<Element, ApiError> {
    let body =
        Element::parse(response.body()).map(|envelope| envelope.into_child("Body").unwrap_or_default());
    if let Some(fault) = body.as_ref().ok().and_then(|body| body.child("Fault")) {
        return Err(ApiError::of_fault(fault));
    }
    if !response.status().is_success() {
        return Err(ApiError::of_status(response));
    }
    let answer = body.map_err(ApiError::unreadable)?.into_child(&format!("{method}Response"));
    answer.ok_or_else(|| ApiError::unreadable(format!("it is no answer to {method}")))
}

#[cfg(test)]
mod tests {
    use cloudgate_http::ErrorClass::*;

    use super::*;

    #[test]
    fn only_the_answer_to_the_method_is_an_empty_result() {
        let read = |status: u16, body: &str| {
            let text = format!("<s:Envelope xmlns:s='x'>\n<s:Body>\n{body}\n</s:Body></s:Envelope>");
            let response = http::Response::builder().status(status).body(text.into()).unwrap();
            answer("FindByUuid", &response)
                .map(|found| found.children.len())
                .map_err(|it| (it.class, it.code))
        };
        let fault = |detail| format!("<s:Fault><faultcode>ServerFaultCode</faultcode>{detail}</s:Fault>");
        assert_eq!(read(200, "<FindByUuidResponse xmlns='urn:vim25'/>"), Ok(0));
        for (status, body, class, code) in [
            (200, String::new(), Transient, ""),
            (200, "<LoginResponse/>".into(), Transient, ""),
            (503, "<FindByUuidResponse/>".into(), Transient, ""),
            (404, "<html>".into(), Misconfigured, ""),
            (500, fault(""), Transient, "ServerFaultCode"),
            (500, fault("<detail><InvalidLoginFault/></detail>"), Denied, "InvalidLogin"),
            (
                500,
                fault("<detail><RuntimeFaultFault i:type='NoPermission'/></detail>"),
                Denied,
                "NoPermission",
            ),
        ] {
            assert_eq!(read(status, &body), Err((class, code.into())), "{body}");
        }
    }
}
