"""The page of an audit, which has the report's styles, on a phone."""

import numpy as np
import pandas as pd

from anchorprobe import evaluate


def test_it_fits_a_phone_and_users_text_stays_text(browser, tmp_path):
    random, name = np.random.default_rng(0), "<b>" + "unbroken" * 9
    rows = pd.DataFrame({"correct": random.random(60) < 0.5, "p": random.random(60), name: [name, "other"] * 30})
    evaluate(rows, scores={name: "p"}, by=name, output=tmp_path)
    browser.folder = tmp_path
    browser.prepare(390, False)
    browser.get((tmp_path / "audit.html").as_uri())
    browser.all("details", "e.open = true")
    assert browser.all("html", "e.scrollWidth") <= [390] and f"{name} has an AUROC" in browser.text("#findings")
