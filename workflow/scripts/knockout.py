from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s3_spans.samples import usable
    from anchorprobe.s4_activations.store import Activations
    from anchorprobe.s5_probes.probes import Probes
    from anchorprobe.s6_interventions.knockout import knockout_table
    from anchorprobe.settings import sites_and_tokens
    from anchorprobe.storage import read_table, write_table

    samples = usable(read_table(job.input.samples))
    for slot, (site, token) in enumerate(sites_and_tokens(settings)):
        stored = Activations(job.input.activations, site, token, list(samples.id))
        write_table(
            job.output.knockout[slot], knockout_table(Probes.load(job.input.probes[slot]), stored, samples, token)
        )


run(main, snakemake)
