"""A study with synthetic replies, in which the first model always says "tea"."""

from hf_mpc.rating.study import STUDY_FILE, Item, Study, StudyDesign

MODELS = ("runs/alder", "runs/birch")


def create_study(directory, items=4, key="key", text="what shall we drink?"):
    thread = [{"speaker": "ana", "text": text, "reply_to": None, "act": "negativereaction"}]
    design = StudyDesign(
        key=key,
        models=MODELS,
        checksums=("checksum-a", "checksum-b"),
        data="drinks",
        settings={},
        items=[
            Item(messages=thread, speaker="raj", to=0, replies=(f"tea {i} {text}", f"milk {i}"))
            for i in range(items)
        ],
    )
    directory.mkdir(exist_ok=True)
    (directory / STUDY_FILE).write_text(design.model_dump_json(), encoding="utf-8")
    return Study(directory)
