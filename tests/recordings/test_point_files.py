import laspy
import numpy as np
import pytest

from amodal_recon.api import InputError
from amodal_recon.recordings.point_files import read_points

POINTS = np.array([(691000.125, 5334000.5, -2.25), (691001.5, 5334002.75, 3), (691003, 5334001, 1)])


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("", "{x} {y} {z}\n"),
        ("3\n", " {x}   {y} {z} 0.5 255\r\n\n"),
        ("\ufeffSurvey 3, site 2\n\nX,Y,Z\n", "{x},{y},{z}\n,,\n"),
        ("//X Y Z I\n", "{x}\t{y}\t{z}\t7\n"),
        ('"Label","Z (m)","Northing","Easting"\n', '"a","{z}","{y}","{x}"\n'),
        ("Point ID, x, y, z\n", "9, {x}, {y}, {z}\n"),
        ("", "{n},{x},{y},{z}\n"),
        ("", "P{n} {x} {y} {z}\n"),
        ("x;y;z\n", "{xc};{yc};{zc};\n"),
        ("", "{xc} {yc} {zc}\n"),
    ],
)
def test_text_as_people_save_it(head, row, tmp_path):
    text = head
    for n, point in enumerate(POINTS, 1):
        cells = dict(zip("xyz", map(str, point), strict=True))
        text += row.format(n=n, **cells, **{f"{k}c": v.replace(".", ",") for k, v in cells.items()})
    (path := tmp_path / "cloud.CSV").write_bytes(text.encode())
    assert np.array_equal(read_points(path), POINTS)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", "x y z\n1 2 3\n\n4 5 six\n7 8 9\n", "line 4: '4 5 six'"),
        ("a.xyz", "1 2 3\n4 5\n", "line 2"),
        ("a.csv", "x,y\n1,2\n", "no rows"),
        ("a.csv", "1,05,2,5,3,25\n", "commas both"),
        ("a.csv", "x,y,z\nn/a,1.5,2.5\n1,2,3\n", "line 2"),
        ("a.csv", 'x,y,z\n"1,000.5",2,3\n', "line 2"),
        ("a.csv", "x,y,z\n#DIV/0!,1.5,2.5\n1,2,3\n", "line 2"),
        ("a.laz", "LASF", "not a LAS"),
        ("a.e57", "", "should end in"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_points(tmp_path / name)


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_las_keeps_its_millimetres_and_is_refused_if_cut_short(suffix, tmp_path, rng):
    points, path = POINTS[0] + rng.uniform(0, 99, (500, 3)).round(3), tmp_path / f"a.{suffix}"
    las = laspy.create(point_format=3)
    las.header.offsets, las.header.scales = POINTS[0], np.full(3, 0.001)
    las.x, las.y, las.z = points.T
    las.write(path)
    np.testing.assert_allclose(read_points(path), points, rtol=0, atol=1e-6)
    path.write_bytes(path.read_bytes()[:-340])
    with pytest.raises(InputError, match="cut short"):
        read_points(path)
