//! A share's handle: `<group>#<account>#<share>#<VHD>#<volume>#<Secret's namespace>[#<subscription>]`.

use cloudgate_azure::{ResourceId, is_resource_name, storage::file_service};

use crate::azure::{Settings, account::collection, settings::Scope};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Handle {
    /// Empty in a volume that was migrated from the in-tree plugin.
    pub group: String,
    pub account: String,
    pub share: String,
    /// A file in the share that is mounted as a disk.
    pub vhd: String,
    /// Empty for the cluster's.
    pub subscription: String,
}

impl Handle {
    /// Text that is no handle gives one that names nothing.
    pub fn parse(text: &str) -> Self {
        let fields: Vec<&str> = text.split('#').collect();
        let field = |position: usize| {
            fields.get(position).filter(|_| fields.len() >= 3).copied().unwrap_or_default().to_owned()
        };
        // Hand-written handles have other things in that place, and stock too goes by its shape.
        let is_guid = |text: &String| {
            text.len() == 36 && text.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-')
        };
        let subscription =
            Some(field(6)).filter(|text| !field(0).is_empty() && is_guid(text)).unwrap_or_default();
        Self { group: field(0), account: field(1), share: field(2), vhd: field(3), subscription }
    }

    /// `volume` keeps apart the handles of volumes that are given the same share.
    pub fn text(&self, volume: &str, secret_namespace: &str) -> String {
        let Self { group, account, share, vhd, subscription } = self;
        let separator = if subscription.is_empty() { "" } else { "#" };
        format!("{group}#{account}#{share}#{vhd}#{volume}#{secret_namespace}{separator}{subscription}")
    }

    pub fn share_id(&self, settings: &Settings) -> Option<ResourceId> {
        let or = |own: &String, default: &String| if own.is_empty() { default } else { own }.clone();
        let scope = Scope {
            subscription: or(&self.subscription, &settings.cluster.machine_subscription),
            group: or(&self.group, &settings.cluster.resource_group),
        };
        let is_valid = [&scope.subscription, &scope.group, &self.account, &self.share]
            .iter()
            .all(|name| is_resource_name(name));
        is_valid.then(|| file_service(&collection(&scope).join(&self.account)).child("shares", &self.share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stocks_handles_are_read() {
        const OTHER: &str = "00000000-0000-0000-0000-00000000000f";
        for (handle, place) in [
            ("g#acct#pvc-1###default".to_owned(), Some("s g acct pvc-1".to_owned())),
            ("g#acct#data".into(), Some("s g acct data".into())),
            ("#acct#data#pv-1#shop".into(), Some("s rg acct data".into())),
            ("g#acct#data##pv-1#shop#anything".into(), Some("s g acct data".into())),
            (format!("g#acct#data##pv-1#shop#{OTHER}"), Some(format!("{OTHER} g acct data"))),
            ("g#acct".into(), None),
            ("g#acct##".into(), None),
            ("g#acct#..".into(), None),
            ("g#acct/x#a?b".into(), None),
        ] {
            let id = Handle::parse(&handle).share_id(&Settings::example());
            let parts =
                id.map(|id| [1, 3, 7, 11].map(|position| id.segments().nth(position).unwrap()).join(" "));
            assert_eq!(parts, place, "{handle}");
        }
    }
}
