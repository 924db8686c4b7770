//! What holds for any table and any nodes.

use super::*;

const RANGES: usize = 12;

#[tokio::test(start_paused = true)]
async fn one_write_reaches_the_goal_the_plan_foretells_it_and_a_second_pass_is_idle() {
    for seed_number in 0..150 {
        let (mut random, bed) = (fastrand::Rng::with_seed(seed_number), Bed::new().await);
        let range = |index| format!("10.244.{index}.0/24");
        let stock_name = |node: &str, index| format!("{node}____10244{index}024");
        let mut names = Vec::from_iter((0..RANGES).map(|index| format!("n{index}")));
        let (mut table, mut expected) = (vec![route("firewall", "0.0.0.0/0", "10.0.0.100")], BTreeMap::new());
        expected.insert(RANGES, "firewall 0.0.0.0/0 10.0.0.100".to_owned());
        let (mut holders, mut users) = (BTreeMap::new(), BTreeSet::new());
        random.shuffle(&mut names);
        for (index, holder) in names.iter().enumerate() {
            let hop = format!("10.224.32.{}", random.u8(..2));
            match random.u8(..4) {
                0 => {
                    table.push(route(&format!("user{index}"), &range(index), "10.0.0.100"));
                    expected.insert(index, format!("user{index} {} 10.0.0.100", range(index)));
                    users.insert(index);
                }
                1 => {}
                _ => {
                    table.push(route(&stock_name(holder, index), &range(index), &hop));
                    holders.insert(index, (holder.clone(), hop));
                }
            }
        }
        seed(&bed.simulator, &table);

        // Some nodes trade ranges, some leave, and some move or lose their address.
        random.shuffle(&mut names[..RANGES / 2]);
        let (mut nodes, mut failing) = (vec![node("no-range", &[], &[])], BTreeSet::new());
        for (index, name) in names.iter().enumerate() {
            if random.u8(..4) == 0 {
                continue;
            }
            let address = (random.u8(..4) > 0).then(|| format!("10.224.32.{}", random.u8(..2)));
            nodes.push(node(name, &[&range(index)], &Vec::from_iter(address.as_deref())));
            let kept = holders.get(&index).filter(|(holder, _)| holder == name).map(|(_, hop)| hop.clone());
            match address.or(kept).filter(|_| !users.contains(&index)) {
                Some(hop) => drop(
                    expected.insert(index, format!("{} {} {hop}", stock_name(name, index), range(index))),
                ),
                None => drop(failing.insert(name.clone())),
            }
        }
        random.shuffle(&mut nodes);

        let (before, plan) = (bed.routes(), bed.plan(nodes.clone()).await);
        let failed = bed.sync(nodes.clone()).await;
        let after = bed.routes();
        assert_eq!(
            (BTreeSet::from_iter(failed.into_keys()), &after),
            (failing, &expected.into_values().collect()),
            "seed {seed_number}"
        );
        let changed = before.symmetric_difference(&after).filter_map(|line| line.split(' ').next());
        let foretold = plan.changes.iter().filter_map(|change| change.resource.rsplit('/').next());
        assert_eq!(BTreeSet::from_iter(changed), BTreeSet::from_iter(foretold), "seed {seed_number}");
        bed.sync(nodes).await;
        assert_eq!(bed.writes(), usize::from(before != after), "seed {seed_number}");
    }
}
