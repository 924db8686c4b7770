//! The storage service's flags.

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Options {
    /// The resource groups that a claim may choose for its disk with the annotation
    /// volume.beta.kubernetes.io/resource-group [default: none]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = group)]
    pub claim_resource_groups: Vec<String>,
}

/// An empty item stands for none, so that a template can always pass the flag.
fn group(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    #[cfg(feature = "azure")]
    if !name.is_empty() && !cloudgate_azure::is_resource_name(name) {
        return Err("not a valid Azure name");
    }
    Ok(name.into())
}
