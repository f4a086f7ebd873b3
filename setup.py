from pathlib import Path

from setuptools import setup

# The folders install under one name, since users' projects have their own `transforms` and `schemas`.
FOLDERS = [
    path.parent.as_posix() for top in ("pipeline", "schemas", "transforms") for path in Path(top).rglob("__init__.py")
]
PACKAGES = {f"corpusppl.{folder.replace('/', '.')}": folder for folder in FOLDERS}
ADAPTERS = ["peft>=0.22,<0.23"]
QUANTIZED = [
    "accelerate>=1.16,<2",
    "bitsandbytes>=0.51,<0.52",
    "compressed-tensors>=0.21,<0.22",
    "gguf>=0.19,<0.20",
]

setup(
    name="corpusppl",
    version="0.1.0",
    description="Per-token negative log-likelihood of a corpus under a causal language model, on Apache Beam",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=list(PACKAGES),
    package_dir=PACKAGES,
    package_data={"": ["py.typed", "*.jinja", "*.css", "*.txt"]},
    entry_points={
        "console_scripts": [
            "corpusppl = corpusppl.pipeline.cli:run",
            "corpusppl-worker = corpusppl.pipeline.runners.worker:run",
        ]
    },
    install_requires=[
        "aiohttp>=3.14.4,<4",  # after a lost connection, earlier ones repeat an upload without its body
        "apache-beam>=2.76,<2.80",  # 2.67 to 2.75 leak memory after a bundle's error
        "cyclopts>=5,<6",
        "duckdb>=1.4.2,<3",
        "fasteners>=0.19,<1",
        "filelock>=3.16,<5",
        "fsspec>=2026.1",
        "httpcore2>=2,<2.19",  # the hub's client; 2.19 cannot connect if HF_HUB_ETAG_TIMEOUT is very long
        "huggingface-hub>=2.4,<3",
        "jinja2>=3.1.6,<4",
        "matplotlib>=3.10.5,<4",
        "msgspec>=0.21,<1",
        "numpy>=2.3.2,<3",
        "pyarrow>=24,<27",
        "pydantic>=2.12,<3",
        "rich>=14.3,<16",
        "scipy>=1.16.1,<2",
        "sentencepiece>=0.2.1,<0.2.3",  # 0.2.3 fails beside protobuf 6, which Dataflow's libraries need
        "tenacity>=8.3,<10",
        "tiktoken>=0.12,<1",
        "tokenizers>=0.23.1,<0.24",
        "torch>=2.11,<2.17",
        "tqdm>=4.66,<5",
        "transformers>=5.27,<5.28",  # 5.17 converts SentencePiece files wrongly
        "warcio>=1.7.5,<2",
        "xxhash>=3.5.1,<5",
    ],
    extras_require={
        "s3": ["aiobotocore>=3.11", "s3fs>=2026.9"],  # with aiobotocore 2, retries after a fault time out
        "gcs": ["gcsfs>=2026.1"],
        "azure": ["adlfs>=2026.8"],
        "dataflow": ["apache-beam[gcp]", "gcsfs>=2026.1"],
        "adapters": ADAPTERS,
        "quantized": QUANTIZED,
        "spark": ["pyspark>=4.3,<5"],
        "dev": [
            *ADAPTERS,
            *QUANTIZED,
            "build>=1,<2",
            "gcp-storage-emulator>=2026.7",
            "hypothesis>=6.179,<7",
            "import-linter>=2,<3",
            "moto[server]>=5,<6",
            "mypy>=2.5,<2.6",
            "pandas>=2.3.3,<4",
            "playwright>=1.66,<2",
            "psutil>=7,<8",
            "pytest>=9.2,<10",
            "pytest-xdist>=3.2.1,<4",
            "ruff>=0.17.8,<0.18",
            "uv>=0.14",
        ],
        "benchmarks": ["accelerate", "ctranslate2>=4.9,<5", "gguf>=0.19,<0.20", "lm-eval>=0.4.13,<0.5"],
    },
)
