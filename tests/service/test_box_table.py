from pathlib import Path

import pytest

from facepin.batch.box_table import boxes_of, images_named, read_box_table
from facepin.io.paths import ImageIndex, find_images
from facepin.io.tables import TableError, csv_line, read_rows

BOXES = {"my a.jpg": [[10.5, 20, 110, 140]], "b.png": [[1, 2, 3, 4], [5, 6, 7, 8]]}
PLAIN = "file,x1,y1,x2,y2\nmy a.jpg,10.5,20,110,140\nb.png,1,2,3,4\nb.png,5,6,7,8\n"


@pytest.fixture
def table(tmp_path):
    def write(content):
        path = tmp_path / "boxes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace("10.5", "10,5"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("10.5", '"10,5"'),
        "Faces of June, checked\n\n" + PLAIN.replace("\n", "\n,,,,\n") + "# the end\n",
        PLAIN.replace("file,x1,y1,x2,y2", "File Name,X Min,Y_MIN,xmax,yMax"),
        PLAIN.partition("\n")[2],
        PLAIN.replace("x1,y1,x2,y2", "face_left,face_top,face_right,face_bottom"),
        PLAIN.replace("b.png,5", "file,x1,y1,x2,y2\nb.png,5"),
        ",h,w,y,x,photo\n0,120,99.5,20,10.5,my a.jpg\n1,2,2,2,1,b.png\n2,2,2,6,5,b.png\n",
        '3\nimage_id x_1 y_1 width height\n"my a.jpg"  10.5 20 99.5 120\n'
        "b.png   1 2 2 2\nb.png 5 6 2 2",
    ],
)
def test_a_table_as_people_save_it(table, text):
    assert read_box_table(table(text)) == BOXES


@pytest.mark.parametrize("cell", ["1,490.5", "1.490,5", "1\xa0490,5", "1490,5"])
def test_thousands_may_be_grouped_where_that_is_clear(table, cell):
    assert read_rows(table(f"a.jpg;{cell};1"))[0].number(1) == 1490.5


def test_the_format_applies_only_without_a_header(table):
    assert read_box_table(table("a.jpg,1,2,3,4"), "xywh") == {"a.jpg": [[1, 2, 4, 6]]}
    assert read_box_table(table(PLAIN), "xywh") == BOXES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no columns of boxes"),
        (PLAIN.replace("x1,y1,x2,y2", "a,b,c,d"), "no columns of boxes"),
        (PLAIN.replace("110", "wide"), r"boxes\.csv:2: column 4 should be a number, not 'wide'"),
        (PLAIN.replace("110", ""), ":2: a box needs four numbers"),
        (PLAIN.replace("110", '"1,110"'), ":2: .*decimals or thousands"),
        (PLAIN.replace("10.5", "10,5"), ":2: the row has more cells"),
        (PLAIN.partition("\n")[2].replace("6", "6,5"), ":3: the row has more cells"),
        (PLAIN.replace("my a.jpg", ""), ":2: the image's name is missing"),
        (PLAIN.replace("my a", "\0"), ":2: .*NUL"),
        (PLAIN.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(table, content, cause):
    with pytest.raises(TableError, match=cause):
        read_box_table(table(content))


@pytest.mark.parametrize("name", ["=1+1", "-a.jpg", "@a", "+a", "'=a", "'a", "a", "a\r=1", "a\nb"])
def test_guarded_text_reads_back_as_it_was(table, name):
    assert csv_line([name])[0] not in "=+-@"
    [row] = read_rows(table(csv_line([name, -1])))
    assert (row.text(0), row.cells[1]) == (name, "-1")


@pytest.mark.parametrize("separator", ";\t| ")
def test_decimal_commas_in_every_cell_are_not_taken_for_the_separator(table, separator):
    text = "img/s01.png;55,5;15,5;145,5;140,5".replace(";", separator)
    assert read_box_table(table(text)) == {"img/s01.png": [[55.5, 15.5, 145.5, 140.5]]}


@pytest.mark.parametrize("header", ["file,x1,y1,x2,y2\n", "ID,x1,y1,x2,y2\n", ""])
def test_names_need_no_extension(table, tmp_path, header):
    images = [tmp_path / "img/s01.png", tmp_path / "img/s02.png"]
    images[0].parent.mkdir()
    for image in images:
        image.touch()
    read = read_box_table(table(f"{header}s01,55,15,145,140\ns02,,,,\n"))
    assert images_named(read, tmp_path) == images
    assert boxes_of(images, read, tmp_path) == (
        {images[0]: [[55, 15, 145, 140]], images[1]: []},
        [],
    )


def matched(images, table):
    boxes, unmatched = boxes_of(map(Path, images), table, Path("/d"))
    return {str(image): listed for image, listed in boxes.items()}, unmatched


def test_names_are_paths_from_the_table_or_endings():
    images = ["/d/1.jpg", "/d/val/1.jpg", "/e/Cafe\u0301.JPG", "/e/x/2.jpg"]
    names = ["1", "val\\1.jpg", "caf\xe9.jpg", "../e/x/2.jpg", "train/1.jpg"]
    boxes, unmatched = matched(images, {name: [[n]] for n, name in enumerate(names)})
    assert boxes == {image: [[n]] for n, image in enumerate(images)}
    assert unmatched == ["train/1.jpg"]


def test_full_paths_from_another_machine_are_found_but_those_of_this_one_are_kept(tmp_path):
    table = {"C:\\photos\\a.jpg": [[1]], "C:\\photos\\trip\\a.jpg": [[2]]}
    boxes, _ = matched(["/d/a.jpg", "/d/trip/a.jpg"], table)
    assert boxes == {"/d/a.jpg": [[1]], "/d/trip/a.jpg": [[2]]}
    assert matched(["/d/a.jpg"], {f"{tmp_path}/a.jpg": [[1]]})[0] == {}


def test_a_shortened_name_keeps_as_many_folders_as_fit():
    index = ImageIndex([Path("/d/a/1.jpg"), Path("/d/b/1.jpg")])
    assert index.find("C:\\lab\\b\\1.JPG", Path("/d"), shorten=True) == [Path("/d/b/1.jpg")]


def test_a_name_that_fits_two_images_is_refused():
    with pytest.raises(TableError, match=r"could be for /d/a/1\.jpg or /d/b/1\.jpg"):
        matched(["/d/a/1.jpg", "/d/b/1.jpg"], {"1.jpg": []})


def test_linked_folders_are_searched_and_loops_end(tmp_path):
    for folder in ("photos", "elsewhere"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").touch()
    (tmp_path / "photos/linked").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/back").symlink_to("../photos")
    (tmp_path / "photos/up").symlink_to("..")
    found = find_images([tmp_path / "photos"])
    assert found == [tmp_path / "photos/1.jpg", tmp_path / "photos/linked/1.jpg"]
