//! The README's chart: seconds on a linear scale, since that is how waiting feels.

use crate::{
    provider::{CLOUDGATE, STOCK},
    results::Results,
    services::{MANY, NODE_ADDED, RESTART, case},
};

const WIDTH: usize = 820;
const BARS_START: usize = 240;
const LONGEST_BAR: f64 = 400.0;
const TOP: usize = 72;
const ROW: usize = 48;
const PROVIDERS: [(&str, &str); 2] = [(CLOUDGATE, "#0969da"), (STOCK, "#afb8c1")];

fn label(x: usize, y: usize, style: &str, text: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" {style}>{text}</text>\n")
}

fn bar(x: usize, y: usize, length: usize, colour: &str) -> String {
    format!("<rect x=\"{x}\" y=\"{y}\" width=\"{length}\" height=\"15\" fill=\"{colour}\"/>\n")
}

/// `None` until both providers have run every case.
pub fn draw(results: &Results) -> Option<String> {
    let services = [("create", 1), ("create", 20), ("create", MANY), ("delete", MANY)];
    let cases = services.map(|(action, count)| case(action, count, ""));
    let cases = cases.iter().map(String::as_str).chain([RESTART, NODE_ADDED]);
    let both = |case| Some((case, [results.of(case, CLOUDGATE)?, results.of(case, STOCK)?]));
    let rows: Vec<_> = cases.map(both).collect::<Option<_>>()?;
    let slowest = rows.iter().flat_map(|(_, costs)| costs).map(|cost| cost.seconds).fold(0.0, f64::max);

    let height = TOP + rows.len() * ROW + 4;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"13\" \
         fill=\"#1f2328\">\n<rect width=\"{WIDTH}\" height=\"{height}\" fill=\"#ffffff\"/>\n"
    );
    svg += &label(16, 28, "font-size=\"16\" font-weight=\"bold\"", "Seconds until done (shorter is better)");
    svg += &label(16, 49, "fill=\"#59636e\"", "Simulated Azure at 1 s per write, real kube-apiserver");
    for (position, (provider, colour)) in PROVIDERS.into_iter().enumerate() {
        let x = WIDTH - 200 + position * 110;
        svg += &(bar(x, 16, 15, colour) + &label(x + 21, 28, "", provider));
    }
    for (row, (case, costs)) in rows.into_iter().enumerate() {
        svg += &label(16, TOP + row * ROW + 21, "", case);
        for (position, (cost, (_, colour))) in costs.into_iter().zip(PROVIDERS).enumerate() {
            let y = TOP + row * ROW + position * 18;
            let length = (cost.seconds / slowest * LONGEST_BAR).ceil() as usize;
            let plural = if cost.writes == 1 { "" } else { "s" };
            let figures = format!("{:.1} s, {} write{plural}", cost.seconds, cost.writes);
            svg +=
                &(bar(BARS_START, y, length, colour) + &label(BARS_START + length + 6, y + 12, "", &figures));
        }
    }
    Some(svg + "</svg>\n")
}
