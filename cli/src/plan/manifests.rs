//! From `-f` paths to the Services and Namespaces in them.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use cloudgate_http::{
    limits::{Excess, MAX_JSON, Shape},
    yaml,
};
use cloudgate_proto::common::v1::Warning;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;

use super::check;

const MAX_BYTES: usize = 32 << 20;
const YAML: yaml::Limits =
    yaml::Limits { levels: MAX_JSON.levels, nodes: MAX_JSON.values, text_bytes: MAX_BYTES };
/// The rest of `apiVersion: v1`. Any other kind there is a typing error, and may have been meant for a Service.
const OTHER_CORE_KINDS: &str = "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node \
    PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret ServiceAccount";

/// A Service as it was written, which says more than a typed one: what is left out, and what is null.
pub struct Manifest {
    pub source: String,
    pub object: Value,
}

#[derive(Default)]
pub struct Manifests {
    pub services: Vec<Manifest>,
    pub namespaces: Vec<Namespace>,
    pub notes: Vec<Warning>,
}

impl Manifests {
    /// Other kinds beside a Service are skipped, but a path that holds no Service is a mistake.
    pub fn read(paths: &[PathBuf], recursive: bool) -> anyhow::Result<Self> {
        let mut all = Self::default();
        for path in paths {
            let before = all.services.len();
            let mut skipped = BTreeSet::new();
            for file in files(path, recursive).with_context(|| name_of(path))? {
                let source = name_of(&file);
                text_of(&file).and_then(|text| all.add_text(&text, &source, &mut skipped)).context(source)?;
            }
            let source = name_of(path);
            let kinds = Vec::from_iter(skipped).join(", ");
            match (all.services.len() > before, kinds.is_empty()) {
                (false, true) => bail!("{source}: holds no Service"),
                (false, false) => bail!("{source}: holds no Service, only {kinds}"),
                (true, false) => {
                    all.notes.push(Warning::new("Skipped", format!("{source}: not a Service: {kinds}")))
                }
                (true, true) => {}
            }
        }
        Ok(all)
    }

    pub fn add_text(
        &mut self,
        text: &str,
        source: &str,
        skipped: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        for (document, number) in documents(text)?.into_iter().filter(|document| !document.is_null()).zip(1..)
        {
            self.add(document, source, skipped).with_context(|| format!("document {number}"))?;
        }
        Ok(())
    }

    fn add(&mut self, mut object: Value, source: &str, skipped: &mut BTreeSet<String>) -> anyhow::Result<()> {
        ensure!(object.is_object(), "not a Kubernetes object");
        let field =
            |name| object[name].as_str().map(str::to_owned).with_context(|| format!("{name} is not set"));
        let kind = field("kind")?;
        let version = field("apiVersion")?;
        let is_core = !version.contains('/');
        if let Some(of) = kind.strip_suffix("List").filter(|_| is_core || object["items"].is_array()) {
            let items = serde_json::from_value::<Option<Vec<Value>>>(object["items"].take());
            for (index, mut item) in
                items.ok().context("items must be a list")?.into_iter().flatten().enumerate()
            {
                // The API server leaves both out of the items of a ServiceList.
                if let Some(fields) = item.as_object_mut().filter(|_| !of.is_empty()) {
                    fields.entry("kind").or_insert(of.into());
                    fields.entry("apiVersion").or_insert(version.as_str().into());
                }
                self.add(item, source, skipped).with_context(|| format!("items[{index}]"))?;
            }
        } else if is_core && kind.eq_ignore_ascii_case("Service") {
            ensure!(kind == "Service" && version == "v1", "a Service has kind: Service and apiVersion: v1");
            let name = object["metadata"]["name"].as_str().context("metadata.name is not set")?;
            check::shape(&object).with_context(|| format!("Service {}", name.escape_debug()))?;
            self.services.push(Manifest { source: source.into(), object });
        } else {
            let is_known = !is_core || OTHER_CORE_KINDS.split(' ').any(|known| known == kind);
            ensure!(is_known, "apiVersion {version:?} has no kind {kind:?}");
            if is_core && kind == "Namespace" {
                self.namespaces.push(serde_json::from_value(object)?);
            }
            skipped.insert(if kind == "Service" { format!("{kind} of {version}") } else { kind });
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// The files that kubectl would take from a path. Links to folders are not followed, so there is no loop.
fn files(path: &Path, recursive: bool) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let path = entry.path();
        let ending = entry.path().extension().map(|ending| ending.to_ascii_lowercase());
        if recursive && entry.file_type()?.is_dir() {
            found.extend(files(&path, recursive)?);
        } else if path.is_file()
            && ending.is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

fn text_of(path: &Path) -> anyhow::Result<String> {
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, Excess::Bytes(MAX_BYTES));
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "not UTF-8 text");
    Ok(text.into_owned())
}

/// No error quotes the text, since a Secret may stand beside a Service.
fn documents(text: &str) -> anyhow::Result<Vec<Value>> {
    let is_json = text.trim_start().starts_with('{');
    if is_json {
        Shape::of_json(text.as_bytes())?;
    }
    let as_json = is_json.then(|| serde_json::Deserializer::from_str(text).into_iter().collect());
    if let Some(Ok(documents)) = as_json {
        return Ok(documents);
    }
    serde_saphyr::from_multiple_with_options(text, YAML.options()).map_err(|error| {
        match (YAML.excess(&error), as_json) {
            (Some(excess), _) => excess.into(),
            (_, Some(Err::<_, serde_json::Error>(error))) => anyhow!("not valid JSON: {error}"),
            _ => anyhow!("not valid YAML: {error}"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}\n";
    const JSON: &str = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}"#;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.yaml");
        fs::write(&path, bytes).unwrap();
        let read = Manifests::read(&[path], false).map_err(|error| format!("{error:#}"))?;
        Ok(read.services.into_iter().map(|manifest| manifest.object).collect())
    }

    #[test]
    fn every_form_gives_the_same_service() {
        let bare = JSON.replace(r#""apiVersion": "v1", "kind": "Service", "#, "");
        let forms = [
            WEB.to_owned(),
            format!("\u{feff}{}", WEB.replace('\n', "\r\n")),
            format!("---\n# nothing\n---\napiVersion: apps/v1\nkind: Deployment\n---\n{WEB}---\n"),
            format!("{WEB}---\napiVersion: serving.knative.dev/v1\nkind: Service\n"),
            format!("\u{feff}{JSON}"),
            format!(r#"{{"apiVersion": "v1", "kind": "Secret"}} {JSON}"#),
            format!("{JSON}\n---\n"),
            format!("apiVersion: v1\nkind: List\nitems:\n- {JSON}\n"),
            format!(r#"{{"apiVersion": "v1", "kind": "ServiceList", "items": [{bare}]}}"#),
        ];
        let utf16 = Vec::from_iter(format!("\u{feff}{WEB}").encode_utf16().flat_map(u16::to_le_bytes));
        for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(
                read(&form),
                Ok(vec![serde_json::from_str(JSON).unwrap()]),
                "{}",
                String::from_utf8_lossy(&form)
            );
        }
    }

    #[test]
    fn bad_input_names_the_file_and_the_cause_and_quotes_no_secret() {
        let cases = [
            (String::new(), "holds no Service"),
            ("apiVersion: apps/v1\nkind: Deployment".into(), "holds no Service, only Deployment"),
            ("just words".into(), "document 1: not a Kubernetes object"),
            (format!("{WEB}---\nreplicas: 3"), "document 2: kind is not set"),
            ("password: hunter2\nkind: [".into(), "not valid YAML"),
            (JSON.replace("}]}}", ""), "not valid JSON"),
            (WEB.replace("Service", "service"), "kind: Service"),
            (format!("{WEB}---\n{}", WEB.replace("Service", "Serivce")), "has no kind \"Serivce\""),
            (WEB.replace("name:", "generateName:"), "metadata.name is not set"),
            (WEB.replace("80", "http"), "Service web: spec.ports: "),
            (WEB.replace("port: 80", "port: 80, nodeport: 30080"), "spec.ports[0].nodeport: unknown field"),
            (
                WEB.replace("web", "web, annotations: {internal: true}"),
                "metadata.annotations.internal: must be text",
            ),
            ("apiVersion: v1\nkind: List\nitems: [3]".into(), "items[0]: not a Kubernetes object"),
            ("[".repeat(100_000), "limit of 64 levels"),
            (" ".repeat(MAX_BYTES + 1), "limit of 32 MiB"),
        ];
        for (text, cause) in cases {
            let error = read(text).unwrap_err();
            assert!(
                error.contains("app.yaml: ") && error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_folder_gives_its_manifests_and_its_folders_only_on_request() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("more")).unwrap();
        for (name, text) in [("a.YML", WEB), ("b.json", JSON), ("notes.md", "["), ("more/c.yaml", WEB)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let count = |recursive| Manifests::read(&[folder.path().into()], recursive).unwrap().services.len();
        assert_eq!((count(false), count(true)), (2, 3));
    }
}
