//! The quick suite's run of a fuzz target. Targets are the `fuzz.rs` files beside the parsers.

use std::{fs, panic::catch_unwind, path::Path};

use fastrand::Rng;

/// Runs `target` on every file in `fuzz/inputs/<name>`, and on `count` seeded mutations of them.
/// A target says whether its parser took the input. Both must happen, or half of its properties went unchecked.
pub fn replay(name: &str, count: usize, target: fn(&[u8]) -> bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    let inputs = Vec::from_iter(files.iter().map(|file| fs::read(file).unwrap()));
    let run = |input: &[u8]| {
        catch_unwind(|| target(input))
            .unwrap_or_else(|_| panic!("{name} fails on b\"{}\"", input.escape_ascii()))
    };
    for input in &inputs {
        run(input);
    }
    let mut random = Rng::with_seed(1);
    let taken = (0..count).filter(|_| run(&mutation(&inputs, &mut random))).count();
    assert!((count / 50..count - count / 50).contains(&taken), "{name} took {taken} of {count} inputs");
}

fn mutation(inputs: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    const AWKWARD: [&str; 16] = [
        "",
        " ",
        "\t",
        "\n",
        "\r\n",
        ",",
        "/",
        "..",
        "#",
        "=",
        "\"",
        "[",
        "-1",
        "99999999999",
        "İ",
        "\u{feff}",
    ];
    let mut input = random.choice(inputs).unwrap().clone();
    for _ in 0..random.usize(1..=3) {
        let other = random.choice(inputs).unwrap();
        let start = random.usize(..=input.len());
        let end = input.len().min(start + random.usize(..4));
        match random.u8(..4) {
            0 => drop(input.splice(start..end, [random.u8(..)])),
            1 => drop(input.splice(start..end, random.choice(AWKWARD).unwrap().bytes())),
            2 => input[start..end].make_ascii_uppercase(),
            _ => {
                let lines = Vec::from_iter(other.split_inclusive(|byte| *byte == b'\n'));
                input.extend(random.choice(lines).unwrap_or_default());
            }
        }
    }
    input
}
