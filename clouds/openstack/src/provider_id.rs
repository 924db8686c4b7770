use std::fmt;

/// `openstack://<region>/<server>`. The region is usually empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProviderId<'a> {
    pub region: &'a str,
    pub server: &'a str,
}

impl<'a> ProviderId<'a> {
    /// Also reads `/<server>`, which old kubelets wrote.
    pub fn parse(text: &'a str) -> Option<Self> {
        let rest = if text.contains("://") { text.strip_prefix("openstack://")? } else { text };
        let (region, server) = rest.split_once('/')?;
        let is_id =
            !server.is_empty() && server.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_id.then_some(Self { region, server })
    }
}

impl fmt::Display for ProviderId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "openstack://{}/{}", self.region, self.server)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_that_stock_reads_and_no_other() {
        for (text, region) in [("openstack:///a-1", ""), ("openstack://east/a-1", "east"), ("/a-1", "")] {
            assert_eq!(ProviderId::parse(text), Some(ProviderId { region, server: "a-1" }));
        }
        for text in
            ["", "a-1", "openstack://a-1", "openstack:///", "openstack:///a/b", "openstack:///..", "aws:///a"]
        {
            assert_eq!(ProviderId::parse(text), None, "{text}");
        }
    }
}
