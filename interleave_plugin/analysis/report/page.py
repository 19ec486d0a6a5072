"""The self-contained HTML page, and the export of its tables and charts."""

from __future__ import annotations

import base64
from collections.abc import Sequence

import jinja2

from interleave_plugin.analysis.report.items import Section
from interleave_plugin.analysis.report.report_data import ReportData
from interleave_plugin.analysis.report.sentences import build_sentence_data
from interleave_plugin.analysis.report.summary import Summary
from interleave_plugin.analysis.wording import format_count
from interleave_plugin.io.atomic import create_directory_atomically
from interleave_plugin.io.lines import PathLike

_FORMAT_NAMES = {"svg": "SVG", "pdf": "PDF", "tex": "LaTeX", "md": "Markdown"}
_MEDIA_TYPES = {
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
    "tex": "application/x-tex",
    "md": "text/markdown",
}


def render_page(data: ReportData, summary: Summary, sections: Sequence[Section]) -> str:
    """Return the HTML, with its style, script and charts embedded."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("interleave_plugin.analysis.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(data_url=_make_data_url, format_count=format_count)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template("page.html").render(
        data=data,
        summary=summary,
        sections=sections,
        sentences=build_sentence_data(data),
        format_names=_FORMAT_NAMES,
    )


def export_items(summary: Summary, sections: Sequence[Section], directory: PathLike) -> None:
    """Write `summary.txt` and the files of every chart and table to the new `directory`."""
    with create_directory_atomically(directory) as temporary_path:
        (temporary_path / "summary.txt").write_text(summary.format_as_text(), encoding="utf-8")
        for item in (item for section in sections for item in section.items):
            for extension, content in item.files.items():
                (temporary_path / f"{item.name}.{extension}").write_bytes(content)


def _make_data_url(content: bytes, extension: str) -> str:
    return f"data:{_MEDIA_TYPES[extension]};base64,{base64.b64encode(content).decode()}"
