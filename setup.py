from pathlib import Path

from setuptools import Distribution, find_packages, setup

install_data = Distribution().get_command_class("install_data")


class InstallBesidePackages(install_data):
    """Python runs a .pth file only from site-packages itself, in editable installs too."""

    def run(self):
        self.install_dir = self.get_finalized_command("install").install_lib
        super().run()


class DistributionWithData(Distribution):
    """An editable install asks for data files under this other name."""

    has_data = Distribution.has_data_files


EXTRAS = {
    "spacy": ["spacy>=3.7"],
    "character": ["cer>=1.2"],
    "export": ["ctranslate2>=4"],
    "slurm": ["submitit>=1.5"],
}
DEVELOPMENT = [
    "conllu",
    "filelock",
    "hypothesis",
    "import-linter",
    "mypy",
    "playwright",
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    "ruff",
    "tensorboardX",
]

setup(
    name="interleave_plugin",
    version="0.1.0",
    description="Linguistic annotation for low-resource translation, as a fairseq plugin",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.9",
    packages=find_packages(include=["interleave_plugin*", "interleave_compat*"]),
    package_data={"": ["py.typed", "*.html", "*.css", "*.js"]},
    data_files=[("", ["interleave_compat.pth"])],
    distclass=DistributionWithData,
    cmdclass={"install_data": InstallBesidePackages},
    install_requires=[
        "babel",
        "fairseq>=0.12.2,<0.13",
        "jinja2",
        'llvmlite>=0.45; python_version >= "3.10"',
        "matplotlib>=3.6",
        "numpy",
        "protobuf",
        "py3langid",
        "python-crfsuite",
        "pyyaml>=5.1",
        "sacrebleu>=2.3,<3",
        "regex",
        "scipy>=1.11",
        "sentencepiece>=0.2",
        "sentencex>=0.6.1",
        "stanza>=1.8",
        "subword-nmt>=0.3.8",
        "tabulate[widechars]>=0.9",
        "torch>=1.13",
        "tqdm",
    ],
    extras_require={**EXTRAS, "dev": sum(EXTRAS.values(), DEVELOPMENT)},
    entry_points={"console_scripts": ["interleave = interleave_plugin.cli.main:main"]},
)
