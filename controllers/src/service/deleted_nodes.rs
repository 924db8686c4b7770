//! Deleted Nodes, kept until no call can still name them. A call for a Service that began with an older list may
//! put one back after a sync, on a replica that the sync did not reach.

use std::collections::{BTreeSet, VecDeque};

use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{Node, NodeList},
};

use super::machines::{Machines, all_of};
use crate::record::Entries;

/// Keeps a call small after a long outage. What older ones leave behind shows as orphans.
const MAX_KEPT: usize = 5000;
/// The warnings of a sync that has not removed every node that it should.
const NOT_REMOVED: [&str; 2] = ["NoNodes", "NodeStillInPool"];

struct DeletedNode {
    node: Node,
    /// Of the first list that lacked it.
    sequence: u64,
    /// The attempts for Services that had begun when its first sync ended.
    overlapping: Option<u64>,
}

#[derive(Default)]
pub struct DeletedNodes {
    pending: VecDeque<DeletedNode>,
    /// Empty unless the cloud needs a record of them.
    pub machines: Machines,
}

impl DeletedNodes {
    pub fn note(&mut self, earlier: &NodeList, list: &NodeList, sequence: u64) {
        let names = BTreeSet::from_iter(all_of(list).map(|node| &node.name));
        let gone = all_of(earlier).filter(|node| !names.contains(&node.name));
        self.add(gone.map(|node| self.machines.just_deleted(node)).collect(), sequence);
    }

    /// For the first list. Adds the recorded machines that have no Node in it.
    pub fn note_unseen(&mut self, list: &NodeList, sequence: u64) {
        self.add(self.machines.without_node(list), sequence);
    }

    fn add(&mut self, nodes: Vec<Node>, sequence: u64) {
        self.pending.extend(nodes.into_iter().map(|node| DeletedNode { node, sequence, overlapping: None }));
        self.pending.drain(..self.pending.len().saturating_sub(MAX_KEPT));
    }

    /// What the next leader must know.
    pub fn for_record(&mut self, list: &NodeList) -> Entries {
        self.machines.keep_only(list, self.pending.iter().map(|one| &one.node));
        self.machines.to_record()
    }

    /// Those to send with a list.
    pub fn up_to(&self, sequence: u64) -> Vec<Node> {
        self.pending.iter().filter(|one| one.sequence <= sequence).map(|one| one.node.clone()).collect()
    }

    /// For a sync that was answered, with the attempts that had ended before it and had begun by its end.
    pub fn note_sync(&mut self, sequence: u64, warnings: &[Warning], ended_before: u64, begun: u64) {
        if warnings.iter().any(|warning| NOT_REMOVED.contains(&warning.reason.as_str())) {
            return;
        }
        self.pending.retain_mut(|one| {
            one.sequence > sequence || *one.overlapping.get_or_insert(begun) > ended_before
        });
    }

    /// Another sync is due once this many attempts have ended.
    pub fn awaited_attempts(&self) -> Option<u64> {
        self.pending.iter().filter_map(|one| one.overlapping).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(names: &[&str]) -> Vec<Node> {
        names.iter().map(|&name| Node { name: name.into(), ..Node::default() }).collect()
    }

    #[test]
    fn a_deleted_node_is_sent_until_a_sync_follows_every_call_that_overlapped_the_first() {
        let mut deleted_nodes = DeletedNodes::default();
        let earlier = NodeList { items: named(&["a", "b", "c"]), ..NodeList::default() };
        deleted_nodes.note(
            &earlier,
            &NodeList { items: named(&["a"]), draining: named(&["b"]), ..NodeList::default() },
            7,
        );
        deleted_nodes.note_sync(6, &[], 3, 3);
        assert_eq!((deleted_nodes.up_to(6), deleted_nodes.up_to(7)), (named(&[]), named(&["c"])));
        deleted_nodes.note_sync(7, &[], 3, 5);
        deleted_nodes.note_sync(7, &[], 4, 9);
        assert_eq!((deleted_nodes.up_to(7), deleted_nodes.awaited_attempts()), (named(&["c"]), Some(5)));
        deleted_nodes.note_sync(7, &[], 5, 9);
        assert_eq!((deleted_nodes.up_to(7), deleted_nodes.awaited_attempts()), (named(&[]), None));

        deleted_nodes.note(&earlier, &NodeList::default(), 8);
        deleted_nodes.note_sync(8, &[], 9, 9);
        assert_eq!(deleted_nodes.up_to(8), []);
    }

    #[test]
    fn a_deleted_node_is_sent_until_a_sync_has_removed_it() {
        for (reason, kept) in [("NoNodes", 1), ("NodeStillInPool", 1), ("NodeNotInPool", 0)] {
            let mut deleted_nodes = DeletedNodes::default();
            deleted_nodes.note(
                &NodeList { items: named(&["a"]), ..NodeList::default() },
                &NodeList::default(),
                1,
            );
            deleted_nodes.note_sync(1, &[Warning::new(reason, "")], 0, 0);
            assert_eq!(deleted_nodes.up_to(1).len(), kept, "{reason}");
        }
    }
}
