use super::*;
use crate::broker::Loan;
use crate::profile::{self, Overrides, Rule};

const SECRET: &str = "made-up-secret";

struct Home {
    dir: tempfile::TempDir,
    settings: Settings,
    policy: Policy,
}

impl Home {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings::for_home(&dir.path().canonicalize().unwrap());
        let project = settings.home.join("project");
        for path in [&project, &settings.agent_dir] {
            std::fs::create_dir_all(path).unwrap();
        }
        let policy = profile::load(&settings, &project, "project", &Overrides::default()).unwrap();
        Self { dir, settings, policy }
    }

    fn with(self, file: &str, content: impl ToString) -> Self {
        std::fs::write(self.settings.agent_dir.join(file), content.to_string()).unwrap();
        self
    }

    fn with_provider(self, mut provider: Value) -> Self {
        provider["baseUrl"] = json!("https://models.example/v1");
        self.with("models.json", json!({"providers": {"own": provider}}))
    }

    /// Also checks that no secret is among what the sandbox gets.
    fn lend(&self, env: &[(&str, &str)]) -> Lent {
        let variable =
            |name: &str| env.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
        let lent = Lender::new(&self.settings, &self.policy, Vec::new(), &variable).lend().unwrap();
        let seen = format!("{:?}", (&lent.env, file(&lent, 0), file(&lent, 1), &lent.withheld, &lent.faults));
        assert!(!seen.contains(SECRET), "{seen}");
        lent
    }
}

fn file(lent: &Lent, index: usize) -> Value {
    serde_json::from_slice(&lent.files[index].1).unwrap()
}

fn loan<'a>(lent: &'a Lent, placeholder: &Value) -> &'a Loan {
    let mut loans = lent.providers.iter().flat_map(|provider| &provider.loans);
    loans.find(|loan| placeholder == &loan.placeholder).unwrap()
}

async fn real(lent: &Lent, placeholder: &Value) -> Result<String> {
    Ok(loan(lent, placeholder).source.secret().await?.expose().to_owned())
}

fn hosts(lent: &Lent) -> Vec<String> {
    lent.providers.iter().flat_map(|provider| &provider.endpoints).map(|at| at.target.to_string()).collect()
}

#[tokio::test]
async fn every_secret_in_models_json_is_lent_or_dropped() {
    let home = Home::new().with(
        "models.json",
        "\u{feff}{ // was made-up-secret\r\n\"old\": \"made-up-secret\", \"providers\": {\"own\": {
            \"baseUrl\": \"http://localhost:8080/v1\", \"apiKey\": \"${A}-1\", \"api_key\": \"made-up-secret\",
            \"headers\": {\"X-Team\": \"!echo made-up-secret-2\", \"User-Agent\": \"a$$b\", \"X-Gone\": \"made-up-secret$B\"},
            \"models\": [{\"id\": \"m\", \"apiKey\": \"made-up-secret\", \"headers\": {\"X-Key\": \"made-up-secret-3\"}},],
            \"modelOverrides\": {\"m\": {\"headers\": {\"Authorization\": \"Bearer $A\"}}},
        }}}",
    );
    let lent = home.lend(&[("A", SECRET)]);
    let own = &file(&lent, 1)["providers"]["own"];
    for (placeholder, value) in [
        (&own["apiKey"], "made-up-secret-1"),
        (&own["headers"]["X-Team"], "made-up-secret-2"),
        (&own["models"][0]["headers"]["X-Key"], "made-up-secret-3"),
        (&own["modelOverrides"]["m"]["headers"]["Authorization"], "Bearer made-up-secret"),
    ] {
        assert_eq!(real(&lent, placeholder).await.unwrap(), value);
    }
    assert_eq!((&own["headers"]["User-Agent"], &own["headers"]["X-Gone"]), (&json!("a$$b"), &json!("$B")));
    assert_eq!(hosts(&lent), ["localhost:8080"]);
}

#[test]
fn placeholders_keep_what_pi_reads_off_a_key() {
    let login = |access: &str| json!({"type": "oauth", "access": access, "refresh": SECRET, "dpopKey": SECRET, "expires": 1});
    let home = Home::new().with(
        "auth.json",
        json!({
            "anthropic": login("sk-ant-oat01-made-up-secret"),
            "github-copilot": login("tid=made-up-secret;proxy-ep=proxy.business.example;sig=made-up-secret"),
            "openai": {"type": "api_key", "key": "$OWN", "env": {"OWN": "sk-made-up-secret"}},
        }),
    );
    let lent = home.lend(&[]);
    let auth = file(&lent, 0);
    assert!(auth["anthropic"]["access"].as_str().unwrap().contains("sk-ant-oat"));
    assert!(auth["anthropic"]["expires"].as_u64().unwrap() > 1 << 50);
    assert!(auth["github-copilot"]["access"].as_str().unwrap().contains("proxy-ep=proxy.business.example;"));
    assert!(auth["openai"]["key"].as_str().unwrap().starts_with("sk-"));
    assert!(hosts(&lent).contains(&"api.business.example:443".into()));
}

#[test]
fn a_key_goes_only_where_its_provider_is() {
    let home = Home::new();
    assert!(home.lend(&[]).providers.is_empty());
    assert_eq!(hosts(&home.lend(&[("OPENAI_API_KEY", SECRET)])), ["api.openai.com:443"]);
    let azure = [("AZURE_OPENAI_API_KEY", SECRET), ("AZURE_OPENAI_RESOURCE_NAME", "ours")];
    assert_eq!(hosts(&home.lend(&azure)), ["ours.openai.azure.com:443"]);
    assert_eq!(hosts(&home.lend(&[("LLAMA_BASE_URL", "http://127.0.0.1:9931")])), ["127.0.0.1:9931"]);
    let moved =
        home.with("models.json", json!({"providers": {"openai": {"baseUrl": "https://gate.example"}}}));
    assert_eq!(hosts(&moved.lend(&[("OPENAI_API_KEY", SECRET)])), ["gate.example:443"]);
}

#[test]
fn what_cannot_be_brokered_is_withheld_until_it_is_passed() {
    let mut home =
        Home::new().with("auth.json", json!({"from-add-on": {"type": "api_key", "key": SECRET}})).with(
            "models.json",
            json!({"providers": {"own": {"baseUrl": "https://a.example/?key=made-up-secret"}}}),
        );
    let env = [("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_REGION", "eu-west-1")];
    let lent = home.lend(&env);
    let reasons: Vec<_> = lent.withheld.iter().map(ToString::to_string).collect();
    assert!(lent.providers.is_empty() && reasons.len() == 3, "{reasons:?}");
    assert!(reasons[0].contains("base URL") && reasons[1].contains("--env NAME"), "{reasons:?}");
    assert!(reasons[2].contains("--env AWS_SECRET_ACCESS_KEY"));

    home.policy.env.push(Rule::new("AWS_*".into(), "test"));
    assert!(hosts(&home.lend(&env)).contains(&"bedrock-runtime.eu-west-1.amazonaws.com:443".into()));
}

#[test]
fn a_passed_key_is_left_alone_and_its_provider_reachable() {
    let mut home = Home::new();
    home.policy.env.push(Rule::new("GROQ_API_KEY".into(), "test"));
    let lent = home.lend(&[("GROQ_API_KEY", SECRET)]);
    assert!(lent.env.is_empty() && lent.providers[0].loans.is_empty());
    assert_eq!(hosts(&lent), ["api.groq.com:443"]);
}

#[test]
fn a_profile_without_credentials_gets_none() {
    let mut home = Home::new().with_provider(json!({"apiKey": SECRET}));
    home.policy.credentials.value = false;
    let lent = home.lend(&[("OPENAI_API_KEY", SECRET)]);
    assert!(lent.providers.is_empty() && lent.env.is_empty());
    assert_eq!(file(&lent, 1), json!({"providers": {}}));
}

#[test]
fn a_broken_file_is_named_and_left_out_and_the_rest_is_lent() {
    for name in ["auth.json", "models.json"] {
        for text in
            ["{\"a\": \"made-up-secret\" made-up-secret", "[\"made-up-secret\"]", &"[".repeat(100_000)]
        {
            let lent = Home::new().with(name, text).lend(&[("GROQ_API_KEY", SECRET)]);
            assert!(matches!(&lent.faults[..], [fault] if fault.contains(name)), "{:?}", lent.faults);
            assert_eq!(hosts(&lent), ["api.groq.com:443"]);
        }
        assert!(Home::new().with(name, "").lend(&[]).faults.is_empty());
    }
}

#[tokio::test]
async fn a_command_runs_once_when_first_needed_and_again_after_a_refusal() {
    let home = Home::new();
    let runs = home.dir.path().join("runs");
    let script = format!("!pwd >> {0}; wc -l < {0}", runs.display());
    let home = home.with("auth.json", json!({"groq": {"type": "api_key", "key": script}}));
    let lent = home.lend(&[]);
    let key = &file(&lent, 0)["groq"]["key"];
    assert!(!runs.exists());
    let (first, second) = tokio::join!(real(&lent, key), real(&lent, key));
    assert_eq!((first.unwrap(), second.unwrap()), ("1".into(), "1".into()));
    loan(&lent, key).source.rejected(&Secret::new("1"));
    for _ in 0..600 {
        if real(&lent, key).await.unwrap() == "2" {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "/\n/\n");
}

#[tokio::test]
async fn a_command_that_fails_or_lies_in_the_project_says_so() {
    for (script, cause) in [
        ("!echo made-up-secret; exit 3", "exit status: 3"),
        ("!yes made-up-secret", "more than"),
        ("!sh ~/project/key.sh", "the sandbox can write"),
    ] {
        let lent = Home::new().with_provider(json!({"apiKey": script})).lend(&[]);
        let error = real(&lent, &file(&lent, 1)["providers"]["own"]["apiKey"]).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(SECRET), "{error}");
    }
}
