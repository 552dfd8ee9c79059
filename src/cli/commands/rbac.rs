//! `syncer rbac`: the least that a policy's operator must be granted in one cluster.

use std::process::ExitCode;

use kube::ResourceExt;

use crate::{
    cli::{
        Failure, home, input,
        output::{self, ManifestFormat},
        rights::{self, GrantOptions, GrantedCluster, SubjectArgs},
        sets,
    },
    object::Side,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer rbac -f policy.yaml --side workspace | kubectl --context workspace apply -f -
  syncer rbac -f policy.yaml --side control-plane --user agent-prod | kubectl --context control-plane apply -f -")]
pub struct Args {
    #[command(flatten)]
    input: input::Args,
    /// The cluster that the rights are for
    #[arg(long, value_enum)]
    side: GrantedCluster,
    #[command(flatten)]
    subjects: SubjectArgs,
    #[command(flatten)]
    options: GrantOptions,
    /// Allow renewing the kubeconfig's ServiceAccount token, which the renew-token annotation needs
    #[arg(long)]
    renew_token: bool,
    /// The form of the output
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "yaml", ignore_case = true)]
    output: ManifestFormat,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let manifests = self.input.read()?;
        let home = self.home.open().await?;
        let subjects = self.subjects.subjects(&home.namespace);
        let (side, options) =
            (self.side.side(), GrantOptions { renew_token: self.renew_token, ..self.options });
        let mut objects = Vec::new();
        for manifest in &manifests {
            let name = manifest.policy.name_any();
            let owner = if manifest.set.is_some() { sets::role_owner(&name) } else { name };
            let name = format!("syncer-{owner}-{}", side.map_or("home", Side::as_str));
            let grants = rights::grants(&home, manifest, side, options.clone(), &subjects).await?;
            objects.extend(grants.objects(&name, &subjects));
        }
        output::manifests(&objects, self.output)?.print()?;
        Ok(ExitCode::SUCCESS)
    }
}
