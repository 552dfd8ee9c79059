//! `syncer explain`: why one object is as it is.

mod deletion;
mod explanation;
mod tenant;
mod text;

use std::process::ExitCode;

use self::explanation::Explanation;
use crate::{
    cli::{
        Failure,
        home::{self, Home},
        lookup::{BulkArgs, ObjectArgs, PolicyPair, QueryError},
        output,
        ownership_flags::RuleArgs,
    },
    ownership::OwnershipRules,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer explain postgres/orders -n team-a
  syncer explain deploy web -n team-a --argocd-url https://argocd.example.com -o json")]
#[command(mut_arg("object", |arg| arg.required(true)))]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let (kind, name) = self.object.only_one()?;
        let (home, rules) = (self.home.open().await?, self.rules.into());
        let explanation = match explain_pair(&home, &self.object, &rules).await {
            Ok(explanation) => explanation,
            Err(error) if is_hidden_from_tenants(&error) => {
                let namespace = self.object.namespace.clone().unwrap_or_else(|| home.default_namespace());
                tenant::explain(&home, kind, &namespace, name, &rules, &error).await?
            }
            Err(error) => return Err(error),
        };
        self.output.render(&explanation, || text::render(&explanation))?.print()?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn explain_pair(
    home: &Home,
    object: &ObjectArgs,
    rules: &OwnershipRules,
) -> Result<Explanation, Failure> {
    let policies = home.policies().await?;
    let targets = object.find(home, &policies, &BulkArgs::default()).await?;
    let Ok([mut target]) = <[PolicyPair; 1]>::try_from(targets) else { return Err("name one object".into()) };
    let preview = target.snapshot.preview(&mut target.pair).await?;
    let policy = home::select(&policies, Some(target.policy()))?[0];
    Ok(Explanation::of_pair(&target, policy, preview, rules))
}

/// A tenant may not read policies or kubeconfigs, and an agent's policy is not in the control plane at all.
fn is_hidden_from_tenants(error: &Failure) -> bool {
    let cause = error.downcast_ref::<QueryError>().map_or(error, |error| &error.cause);
    home::is_forbidden(cause) || cause.is::<home::NoPolicies>()
}
