"""A student's feedback page, in which whatever they wrote stays text."""

from hwnn.labs.grading.marks import Grade
from hwnn.labs.skeletons import TEMPLATES


def page(grade: Grade, title: str, out_of: int) -> str:
    return TEMPLATES.get_template("feedback.html").render(grade=grade, title=title, out_of=out_of)
