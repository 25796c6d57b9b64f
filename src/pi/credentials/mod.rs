//! Lends model credentials: the sandbox gets placeholders, and the broker the means to swap them.

mod builtin;
mod disguise;
mod endpoints;
mod json;
mod outside;
mod shape;
mod source;
#[cfg(test)]
mod tests;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use self::builtin::{BUILTIN, Builtin};
use self::disguise::Disguise;
use self::json::Object;
use self::outside::Outside;
use super::runtime::Runtime;
use crate::bail;
use crate::base::{Result, Settings};
use crate::broker::{Provider, Secret};
use crate::profile::Policy;

pub struct Lent {
    pub providers: Vec<Provider>,
    pub env: Vec<(OsString, OsString)>,
    /// `auth.json` and `models.json`, as the sandbox sees them.
    pub files: Vec<(&'static str, Vec<u8>)>,
    pub withheld: Vec<Withheld>,
    /// Why a file could not be read. Nothing of it is lent.
    pub faults: Vec<String>,
}

/// A provider that the user has set up but that the sandbox does not get.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Withheld {
    pub provider: String,
    /// Why, and how to change that.
    pub reason: String,
    /// Whether Pi's files name it. If not, there is only a variable, which may be for another program.
    pub configured: bool,
}

impl Lent {
    /// The withheld providers that the user may miss. `is_chosen` knows which were asked for.
    pub fn missed(&self, is_chosen: impl Fn(&str) -> bool) -> impl Iterator<Item = &Withheld> {
        let no_other = self.providers.is_empty();
        self.withheld.iter().filter(move |one| one.configured || no_other || is_chosen(&one.provider))
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not available in the sandbox: {}", self.provider, self.reason)
    }
}

/// Reads two files and runs nothing. Real values are fetched when a request first needs them.
pub fn lend(settings: &Settings, policy: &Policy, runtime: &Runtime) -> Result<Lent> {
    Lender::new(settings, policy, runtime.command(), &|name| std::env::var(name).ok()).lend()
}

struct Lender<'a> {
    policy: &'a Policy,
    host_variable: &'a dyn Fn(&str) -> Option<String>,
    outside: Arc<Outside>,
    providers: Vec<Provider>,
    env: BTreeMap<&'static str, String>,
    auth: Object,
    models: Object,
    faults: Vec<String>,
}

impl<'a> Lender<'a> {
    fn new(
        settings: &Settings,
        policy: &'a Policy,
        pi: Vec<OsString>,
        host_variable: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let outside = Arc::new(Outside {
            home: settings.home.clone(),
            agent_dir: settings.agent_dir.clone(),
            pi,
            writable: policy.writable().map(Into::into).collect(),
        });
        let (providers, env, auth, models, faults) = Default::default();
        Self { policy, host_variable, outside, providers, env, auth, models, faults }
    }

    fn lend(mut self) -> Result<Lent> {
        let withheld = if self.policy.credentials.value { self.add_all() } else { Vec::new() };
        let models = json!({"providers": self.models});
        Ok(Lent {
            providers: self.providers,
            env: self.env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            files: vec![
                ("auth.json", serde_json::to_vec(&self.auth)?),
                ("models.json", serde_json::to_vec(&models)?),
            ],
            withheld,
            faults: self.faults,
        })
    }

    /// Pi goes on without a file that it cannot parse, and so does the sandbox.
    fn read(&mut self, name: &str, read: fn(&Path) -> Result<Object>) -> Object {
        read(&self.outside.agent_dir.join(name)).unwrap_or_else(|error| {
            self.faults.push(error.message);
            Object::new()
        })
    }

    fn add_all(&mut self) -> Vec<Withheld> {
        let (auth, models) = (self.read("auth.json", json::read), self.read("models.json", json::providers));
        // Pi's choice of a default model follows the order of `models.json`.
        let ids =
            models.keys().chain(auth.keys()).map(String::as_str).chain(BUILTIN.iter().map(|known| known.id));
        let (mut seen, mut withheld) = (BTreeSet::new(), Vec::new());
        for id in ids.filter(|id| seen.insert(*id)) {
            let entry = |file: &Object| file.get(id).and_then(Value::as_object).cloned().unwrap_or_default();
            if let Err(error) = self.add(id, entry(&auth), entry(&models)) {
                let reason =
                    [Some(error.message), error.hint].into_iter().flatten().collect::<Vec<_>>().join("; ");
                let configured = auth.contains_key(id) || models.contains_key(id);
                withheld.push(Withheld { provider: id.to_owned(), reason, configured });
            }
        }
        withheld
    }

    /// Adds all that the sandbox needs for one provider, or on an error nothing.
    fn add(&mut self, id: &str, mut stored: Object, mut config: Object) -> Result<()> {
        let (builtin, policy) = (builtin::find(id), self.policy);
        let own_env = stored.get("env").cloned().unwrap_or_default();
        let set = |value: &String| !value.is_empty();
        let host_variable = self.host_variable;
        let host_variable = |name: &str| host_variable(name).filter(set);
        let variable =
            |name: &str| own_env[name].as_str().map(Into::into).filter(set).or_else(|| host_variable(name));

        let keys: Vec<_> =
            builtin.keys.iter().filter_map(|name| Some((*name, host_variable(name)?))).collect();
        let has_key = !keys.is_empty()
            || ["key", "access"].iter().any(|field| json::text(&stored, field).is_some())
            || config.contains_key("apiKey");
        let passed_in = self.check_unbrokered(builtin, has_key, variable)?;
        let keyless = config.contains_key("baseUrl")
            || config.contains_key("models")
            || (id == "llama.cpp" && variable("LLAMA_BASE_URL").is_some());
        let in_use = has_key || passed_in.is_some() || keyless;
        if !in_use && config.is_empty() {
            return Ok(());
        }
        let endpoints = endpoints::find(builtin, &config, &stored, variable)?;
        if has_key && endpoints.is_empty() {
            let setting = builtin.settings.first().map_or("`baseUrl` for it in models.json", |name| name);
            bail!("pis does not know where it is"; "set {setting}, or pass its key in with `--env NAME` and its host with `--allow HOST`");
        }

        let chatgpt = id == "openai-codex" || json::text(&config, "api") == Some("openai-codex-responses");
        let outside = self.outside.clone();
        let mut disguise =
            Disguise { id, chatgpt, variable: &variable, outside: &outside, loans: Vec::new() };
        disguise.configured(&mut config)?;
        disguise.stored(&mut stored, |name| builtin.settings.contains(&name) || policy.passes_variable(name));
        for (name, key) in keys.into_iter().filter(|(name, _)| !policy.passes_variable(name)) {
            let placeholder = self.placeholder_for(name, &key, &mut stored, &config);
            disguise.lend_key(placeholder, Arc::new(Secret::new(&key)));
        }

        if in_use {
            self.env.extend(builtin.settings.iter().filter_map(|name| Some((*name, host_variable(name)?))));
            self.providers.push(Provider { name: id.to_owned(), endpoints, loans: disguise.loans });
            self.providers.extend(passed_in);
        }
        for (file, entry) in [(&mut self.auth, stored), (&mut self.models, config)] {
            if !entry.is_empty() {
                file.insert(id.to_owned(), entry.into());
            }
        }
        Ok(())
    }

    /// For a way of signing in that the broker cannot stand in for: the further hosts that it needs
    /// if the policy passes it in, and an error if it is the only way and is not passed.
    fn check_unbrokered(
        &self,
        builtin: &Builtin,
        has_key: bool,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Provider>> {
        let Some(way) = &builtin.unbrokered else { return Ok(None) };
        let signs: Vec<_> = way.signs.iter().filter(|name| variable(name).is_some()).collect();
        if signs.iter().any(|name| self.policy.passes_variable(name)) {
            let endpoints = way.urls.iter().map(|url| url.parse()).collect::<Result<_>>()?;
            return Ok(Some(Provider { name: builtin.id.to_owned(), endpoints, loans: Vec::new() }));
        }
        if !signs.is_empty() && !has_key {
            bail!("{} cannot be brokered", way.what; "pass them in with `{}`, or a profile's `env`", way.options);
        }
        Ok(None)
    }

    /// Providers that share a variable share its placeholder.
    fn placeholder_for(
        &mut self,
        name: &'static str,
        key: &str,
        stored: &mut Object,
        config: &Object,
    ) -> String {
        let placeholder = shape::like(key.trim());
        if name != "HF_TOKEN" {
            return self.env.entry(name).or_insert(placeholder).clone();
        }
        // Download tools would send this variable to the Hub, which refuses a wrong token.
        if stored.is_empty() && !config.contains_key("apiKey") {
            stored.extend([("type".into(), json!("api_key")), ("key".into(), json!(placeholder))]);
        }
        placeholder
    }
}

/// Whether a field, header or parameter is named like a credential.
fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "key", "token", "secret", "pass", "cookie", "sig", "credential"]
        .iter()
        .any(|word| name.contains(word))
}
