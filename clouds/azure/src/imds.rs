pub async fn report(_endpoint: &str) -> Result<serde_json::Value, String> {
    Ok(serde_json::Value::Null)
}
