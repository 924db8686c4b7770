pub async fn run() -> bool {
    true
}
