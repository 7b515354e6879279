//! What a job asks of Slurm.

use engine_core::{Error, Resources, Result, Work};

/// The seconds before its time limit at which a step that can resume is told to save.
const WARNING: u32 = 60;
/// The options of `sbatch` under which jobs could not be followed or ordered, each with what to do instead.
const REFUSED: [(&str, &str, &str); 5] = [
    ("--array", "-a", "the points of a `sweep` become an array"),
    ("--clusters", "-M", "set SLURM_CLUSTERS, which sends all jobs to that cluster"),
    ("--dependency", "-d", "a job waits for the steps that it refers to"),
    ("--quiet", "-Q", "leave it out"),
    ("--wait", "-W", "leave it out"),
];

/// A step's resources as options of `sbatch`. The user's own come last, and so win.
pub fn options(resources: &Resources, resumes: bool) -> Vec<String> {
    let Resources { memory, gpu_count, gpu_type, nodes, time, sbatch, .. } = resources;
    let kind = gpu_type.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
    // Ranks are signalled as the tasks of `srun`. A lone process is the batch script itself.
    let target = if resources.rank_count() == 1 { "B:" } else { "" };
    let derived = [
        Some(format!("--cpus-per-task={}", resources.cores().map_or(1, usize::from))),
        Some(format!("--ntasks={}", resources.rank_count())),
        nodes.map(|nodes| format!("--nodes={nodes}")),
        // To Slurm, 0 would mean all of the node's.
        memory.map(|bytes| format!("--mem={}M", bytes.0.div_ceil(1 << 20).max(1))),
        gpu_count.filter(|count| *count > 0).map(|count| format!("--gres=gpu:{kind}{count}")),
        time.as_ref().map(|time| format!("--time={time}")),
        resumes.then(|| format!("--signal={target}TERM@{WARNING}")),
    ];
    derived.into_iter().flatten().chain(sbatch.iter().cloned()).collect()
}

/// Refuses a step whose own options include one of [`REFUSED`].
pub fn check(step: &Work) -> Result<()> {
    step.resources.sbatch.iter().try_for_each(|option| match advice_against(option) {
        Some(advice) => {
            Err(Error::new(format!("`{}` cannot pass `{option}` to `sbatch`", step.step_name)).hint(advice))
        }
        None => Ok(()),
    })
}

fn advice_against(option: &str) -> Option<&'static str> {
    let name = option.split_once('=').map_or(option, |(name, _)| name);
    // `sbatch` takes any unambiguous start of a long option.
    let is_it = |long: &str, short: &str| name.len() > 2 && long.starts_with(name) || name.starts_with(short);
    REFUSED.iter().find(|(long, short, _)| is_it(long, short)).map(|(.., advice)| *advice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn resources_become_options() {
        let written = json!({
            "cpu_count": 1.5, "memory": "1GB", "gpu_count": 2, "gpu_type": "a100", "nodes": 3, "time": "1-12",
            "sbatch": ["--qos=long"],
        });
        assert_eq!(
            options(&serde_json::from_value(written).unwrap(), true).join(" "),
            "--cpus-per-task=2 --ntasks=3 --nodes=3 --mem=954M --gres=gpu:a100:2 --time=1-12 --signal=TERM@60 --qos=long"
        );
    }

    #[test]
    fn an_option_is_refused_however_it_is_spelt() {
        for option in ["--clusters=far", "--cluster", "-Mfar", "-M", "--dep=singleton", "--wait", "-a1-3"] {
            assert!(advice_against(option).is_some(), "{option}");
        }
        for option in
            ["--cluster-constraint=x", "--wait-all-nodes=1", "--account=a", "-Alab", "-w", "far", ""]
        {
            assert_eq!(advice_against(option), None, "{option}");
        }
    }
}
