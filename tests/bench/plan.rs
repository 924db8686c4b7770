pub async fn run() -> bool {
    false
}
