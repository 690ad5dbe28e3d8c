from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s3_spans.samples import usable
    from anchorprobe.s4_activations.store import Activations
    from anchorprobe.s5_probes.train import score_probes, train_probes
    from anchorprobe.s7_tables.curves import labelled
    from anchorprobe.settings import sites_and_tokens
    from anchorprobe.storage import read_table, write_csv

    samples = usable(read_table(job.input.samples))
    for slot, (site, token) in enumerate(sites_and_tokens(settings)):
        stored = Activations(job.input.activations, site, token, list(samples.id))
        probes = train_probes(stored, samples, settings["c"], settings["balanced"], settings["standardize"])
        probes.save(job.output.probes[slot])
        scores = score_probes(probes, stored, samples)
        write_csv(job.output.scores[slot], labelled(scores, **job.wildcards, site=site, token=token))


run(main, snakemake)
