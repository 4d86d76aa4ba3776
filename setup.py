"""Package metadata for both pip and colcon, which cannot read a [project] table."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "amodal_recon"

setup(
    name=NAME,
    version="0.1.0",
    description="A 3D mapper for ROS 2 robots that also maps what the sensor cannot see",
    license="Apache-2.0",
    python_requires=">=3.10",
    package_dir={"": "ros2_ws/src"},
    packages=find_packages("ros2_ws/src"),
    package_data={NAME: ["py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *(
            (f"share/{NAME}/{folder}", sorted(map(str, Path(folder).glob("*.*"))))
            for folder in ("models", "launch", "config", "config/presets")
        ),
    ],
    install_requires=[
        "kiss-icp>=1.2.3; python_version < '3.14'",  # it has no later build
        "laspy[lazrs]>=2.5",
        "mcap>=1.2",
        "numba>=0.68",  # some before it claim to work with a numpy that they do not
        "numpy>=1.26",
        "opencv-python-headless>=4.8",
        "pi-heif>=0.15",
        "pillow>=10",
        "plyfile>=1.0",
        "pycolmap>=4.0; platform_machine != 'aarch64'",  # it has no wheel there
        "pydantic>=2.5",
        "pyyaml>=5.4",
        "rich>=13",
        "rosbags>=0.11,<0.12",
        "safetensors>=0.4",
        "scikit-image>=0.22",
        "scipy>=1.12",
        "torch>=2.1",
        "trimesh>=4",
        "typer>=0.12",
        "viser>=1.1",  # earlier pages load analytics
        "websockets>=15",
        "zstandard>=0.21",
    ],
    extras_require={
        "test": [
            "colcon-core",
            "colcon-python-setup-py",
            "colcon-recursive-crawl",
            "colcon-ros",
            "huggingface_hub",
            "import-linter",
            "mypy",
            "pillow-heif",
            "pip",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=70.1,<80",  # the range in which colcon works
            "types-PyYAML",
        ],
        "volfill": ["huggingface_hub"],  # and MoGe, which is not on PyPI
        "priors": ["accelerate", "diffusers", "ftfy", "huggingface_hub", "transformers"],
        "bench": ["octomap-python", "open3d"],
    },
    entry_points={
        "console_scripts": [
            "amodal-recon = amodal_recon.cli.main:main",
            *(
                f"{node} = amodal_recon.nodes.main:{node}"
                for node in (
                    "mapper",
                    "completer",
                    "surface_fitter",
                    "scene_builder",
                    "simulated_robot",
                )
            ),
        ]
    },
)
