//! The user's npm configuration, as far as a sandbox may have it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use url::Url;

use crate::base::files::{self, CONFIG_LIMIT};
use crate::base::{Context, Result};
use crate::broker::{Loan, Provider, Secret};
use crate::pi::Runtime;
use crate::pi::json_file::Object;

#[derive(Default)]
pub struct Registries {
    pub urls: Vec<Url>,
    /// Holds placeholders where the user's own holds tokens.
    pub npmrc: String,
    /// With these, the broker swaps the placeholders.
    pub loans: Vec<Provider>,
    pub authorities: Option<PathBuf>,
    pub ignore_scripts: bool,
}

impl Registries {
    pub fn of_user(runtime: &Runtime) -> Result<Self> {
        let attempt = || "cannot read npm's configuration";
        let listed = runtime.npm(&["config", "list", "--json"]).context(attempt)?;
        let config: Object = serde_json::from_str(&listed).context(attempt)?;
        let path = |key: &str| config.get(key).and_then(|value| value.as_str()).map(Path::new);
        // npm keeps tokens out of its listing.
        let npmrc = path("userconfig").and_then(|file| files::read_text(file, CONFIG_LIMIT).ok()?);

        let mut found =
            Self { ignore_scripts: config.get("ignore-scripts") == Some(&true.into()), ..Self::default() };
        for (key, value) in config.iter().filter(|(key, _)| *key == "registry" || key.ends_with(":registry"))
        {
            let url = Url::parse(value.as_str().unwrap_or_default());
            found.add(
                key,
                url.context(|| format!("npm's `{key}` is no URL"))?,
                npmrc.as_deref().unwrap_or_default(),
            )?;
        }
        if let Some(days) = config.get("min-release-age").filter(|days| days.is_number()) {
            found.npmrc += &format!("min-release-age={days}\n");
        }
        // With a `cafile`, npm would not trust the broker's authority.
        found.authorities =
            path("cafile").filter(|file| file.is_file() && found.loans.is_empty()).map(files::resolve);
        Ok(found)
    }

    fn add(&mut self, key: &str, mut url: Url, npmrc: &str) -> Result<()> {
        let _ = (url.set_username(""), url.set_password(None));
        self.npmrc += &format!("{key}={url}\n");
        let address =
            format!("{}/", url[url::Position::AfterScheme..].trim_start_matches(':').trim_end_matches('/'));
        if let Some((prefix, token)) = token_for(&address, npmrc, |name| std::env::var(name).ok()) {
            // Registries that share a token share its line, so they need the same placeholder.
            let placeholder = "pis-placeholder".to_owned();
            self.npmrc += &format!("{prefix}:_authToken={placeholder}\n");
            let headers = vec![hyper::header::AUTHORIZATION];
            let loans =
                vec![Loan { placeholder, headers, is_key: true, source: Arc::new(Secret::new(&token)) }];
            let endpoints = vec![format!("{}:{prefix}", url.scheme()).parse()?];
            self.loans.push(Provider { name: format!("npm {key}"), endpoints, loans });
        }
        self.urls.push(url);
        Ok(())
    }
}

/// The token whose `//host/path/` is the longest one above `address`, with that prefix.
fn token_for<'a>(
    address: &str,
    npmrc: &'a str,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<(&'a str, String)> {
    let tokens = npmrc.lines().filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        Some((key.trim().strip_suffix(":_authToken")?, value.trim().trim_matches(['"', '\''])))
    });
    let above =
        tokens.filter(|(prefix, _)| address.starts_with(&format!("{}/", prefix.trim_end_matches('/'))));
    let (prefix, value) = above.max_by_key(|(prefix, _)| prefix.len())?;
    match value.strip_prefix("${").and_then(|name| name.strip_suffix('}')) {
        Some(name) => Some((prefix, variable(name.trim_end_matches('?'))?)),
        None => Some((prefix, value.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_its_own_registry() {
        let npmrc =
            "//a.test/:_authToken=one\r\n//a.test/team/:_authToken = \"${T}\"\r\n;//b.test/:_authToken=old";
        let token = |address| token_for(address, npmrc, |_| Some("two".into())).map(|(_, token)| token);
        assert_eq!(token("//a.test/teams/").as_deref(), Some("one"));
        assert_eq!(token("//a.test/team/npm/").as_deref(), Some("two"));
        assert_eq!(token("//a.test.b.test/"), None);
        assert_eq!(token("//b.test/"), None);
    }
}
