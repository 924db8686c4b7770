//! As much of XML as vSphere's SOAP uses. Markup is only made here, so text always stays text.

use std::fmt::{self, Display};

use cloudgate_http::limits::Excess;
use quick_xml::{
    Reader, XmlVersion,
    escape::{escape, resolve_predefined_entity},
    events::{BytesStart, Event},
};

const MAX_LEVELS: usize = 64;
const MAX_ELEMENTS: usize = 500_000;

/// Well-formed XML. It may hold a password, so it has no `Debug`.
#[derive(Clone)]
pub struct Markup(String);

impl Markup {
    pub fn text(name: &'static str, text: impl Display) -> Self {
        Self(format!("<{name}>{}</{name}>", escape(text.to_string())))
    }

    /// With an attribute.
    pub fn marked(name: &'static str, (key, value): (&'static str, &str), text: &str) -> Self {
        Self(format!("<{name} {key}=\"{}\">{}</{name}>", escape(value), escape(text)))
    }

    pub fn parent(name: &'static str, children: impl IntoIterator<Item = Self>) -> Self {
        Self(format!("<{name}>{}</{name}>", Self::from_iter(children)))
    }

    /// Of a subtype of what the schema has in this place.
    pub fn subtype(name: &'static str, kind: &'static str, children: impl IntoIterator<Item = Self>) -> Self {
        Self(format!("<{name} xsi:type=\"{kind}\">{}</{name}>", Self::from_iter(children)))
    }

    pub fn envelope(method: &'static str, arguments: impl IntoIterator<Item = Self>) -> String {
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
             <soapenv:Envelope xmlns:soapenv=\"http://schemas.xmlsoap.org/soap/envelope/\" \
             xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\"><soapenv:Body>\
             <{method} xmlns=\"urn:vim25\">{}</{method}></soapenv:Body></soapenv:Envelope>",
            Self::from_iter(arguments)
        )
    }
}

impl FromIterator<Self> for Markup {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl Display for Markup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Whether XML 1.0 can carry this text at all.
pub fn can_carry(text: &str) -> bool {
    text.chars().all(|letter| matches!(letter, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
}

/// Names are without their prefix, which differs between servers.
#[derive(Debug, Default)]
pub struct Element {
    pub name: String,
    /// The attribute `type`, which a reference to a managed object has.
    pub kind: String,
    /// The attribute `xsi:type`.
    pub schema_type: String,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    /// A whole document, or an error: never the part before a cut.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = String::from_utf8_lossy(bytes);
        let mut reader = Reader::from_str(&text);
        let mut open = Vec::<Self>::new();
        let mut count = 0;
        reader.config_mut().expand_empty_elements = true;
        loop {
            let more = match reader.read_event().map_err(malformed)? {
                // Never read, and most of a reply about guests that have an interface for each pod.
                Event::Start(start) if start.name().0 == "ipConfig" => {
                    reader.read_to_end(start.name()).map_err(malformed)?;
                    continue;
                }
                Event::Start(start) => {
                    count += 1;
                    if open.len() >= MAX_LEVELS {
                        return Err(format!("it is {}", Excess::Levels(MAX_LEVELS)));
                    }
                    if count > MAX_ELEMENTS {
                        return Err(format!("it is {}", Excess::Count(MAX_ELEMENTS, "XML elements")));
                    }
                    open.push(Self::opened(&start)?);
                    continue;
                }
                Event::End(_) => {
                    let mut closed = open.pop().ok_or("it is not XML")?;
                    closed.children.shrink_to_fit();
                    match open.last_mut() {
                        Some(parent) => parent.children.push(closed),
                        None => return Ok(closed),
                    }
                    continue;
                }
                Event::Text(text) => text.xml10_content(),
                Event::CData(text) => text.xml10_content(),
                Event::GeneralRef(entity) => match entity.resolve_char_ref().map_err(malformed)? {
                    Some(letter) => letter.to_string().into(),
                    None => resolve_predefined_entity(&entity).ok_or("it has an unknown entity")?.into(),
                },
                Event::DocType(_) => return Err("it has a DOCTYPE, which SOAP forbids".into()),
                Event::Eof => return Err("it is not XML, or is cut short".into()),
                _ => continue,
            };
            if let Some(current) = open.last_mut() {
                current.text.push_str(&more);
            }
        }
    }

    fn opened(start: &BytesStart<'_>) -> Result<Self, String> {
        let local = |name: &str| name.rsplit(':').next().unwrap_or_default().to_owned();
        let mut element = Self { name: local(start.name().0), ..Self::default() };
        // The check for repeated attributes takes time with the square of their number.
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.map_err(malformed)?;
            let value = || attribute.normalized_value(XmlVersion::Implicit1_0).map_err(malformed);
            match attribute.key.0.split_once(':') {
                None if attribute.key.0 == "type" => element.kind = value()?.into(),
                Some((prefix, "type")) if prefix != "xmlns" => element.schema_type = local(&value()?),
                _ => {}
            }
        }
        Ok(element)
    }

    /// The bytes of its text, with that of all within it.
    pub fn weight(&self) -> usize {
        self.text.len() + self.children.iter().map(Self::weight).sum::<usize>()
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn child(&self, name: &'static str) -> Option<&Self> {
        self.all(name).next()
    }

    pub fn into_child(self, name: &str) -> Option<Self> {
        self.children.into_iter().find(|child| child.name == name)
    }

    /// Empty if there is no such child.
    pub fn text_of(&self, name: &'static str) -> &str {
        self.child(name).map_or("", |child| &child.text)
    }
}

fn malformed(error: impl Display) -> String {
    format!("it is not well-formed XML ({:.200})", error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_and_reads_back_as_it_was() {
        let text = " a<b>&amp;\"c'\r\n]]></password>é ";
        let written = Markup::text("password", text).to_string();
        assert_eq!(
            written,
            "<password> a&lt;b&gt;&amp;amp;&quot;c&apos;&#13;\n]]&gt;&lt;/password&gt;é </password>"
        );
        assert_eq!(Element::parse(written.as_bytes()).unwrap().text, text);
        assert!(can_carry(text) && !can_carry("\u{1b}") && !can_carry("\u{ffff}"));
    }

    #[test]
    fn the_two_type_attributes_are_told_apart_whatever_the_prefix() {
        for attributes in [
            r#"type="HostSystem" xsi:type="ManagedObjectReference""#,
            r#"xmlns:_X="x" _X:type="vim25:ManagedObjectReference" type="HostSystem""#,
        ] {
            let read = Element::parse(format!("<s:val {attributes}>h<![CDATA[-]]>&#x31;</s:val>").as_bytes());
            let Element { name, kind, schema_type, text, .. } = read.unwrap();
            assert_eq!(
                [name, kind, schema_type, text],
                ["val", "HostSystem", "ManagedObjectReference", "h-1"]
            );
        }
    }

    #[test]
    fn an_interfaces_ip_config_is_passed_over() {
        let nic = Element::parse(
            b"<n><ipConfig><ipAddress>1</ipAddress></ipConfig><ipConfig/><ipAddress>2</ipAddress></n>",
        );
        assert_eq!(Vec::from_iter(nic.unwrap().children.iter().map(|it| it.text.as_str())), ["2"]);
    }

    #[test]
    fn a_document_that_is_cut_short_or_past_a_limit_is_refused() {
        let nested = |levels: usize| "<a>".repeat(levels) + &"</a>".repeat(levels);
        assert!(Element::parse(nested(64).as_bytes()).is_ok());
        for (text, refusal) in [
            ("<a><b>1</b>".into(), "cut short"),
            ("<a><b></a>".into(), "well-formed"),
            ("<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>".into(), "DOCTYPE"),
            (nested(65), "limit of 64 levels"),
            (format!("<a>{}</a>", "<b/>".repeat(500_000)), "limit of 500000 XML elements"),
        ] {
            let error = Element::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(refusal), "{error}");
        }
    }
}
