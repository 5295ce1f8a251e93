"""Small files of every kind that Cytomorph reads, made in memory."""

import json
from io import BytesIO

import openpyxl
import pydicom
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate


def pillow_bytes(picture, format, **options):
    stream = BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(stream, format, **options)
    return stream.getvalue()


def tiff_bytes(pixels, **options):
    stream = BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def with_tag(tiff_content, name, value):
    stream = BytesIO(tiff_content)
    with tifffile.TiffFile(stream) as tiff:
        tiff.pages[0].tags[name].overwrite(value)
    return stream.getvalue()


def dicom_bytes(pixels, photometric="MONOCHROME2", syntax=None, frame=None):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize, generate_instance_uid=False)
    if syntax is not None:
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encapsulate([frame])
        dataset["PixelData"].VR = "OB"
    stream = BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def workbook_bytes(**sheets):
    workbook, stream = openpyxl.Workbook(), BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


# Each of these holds two specimens, a.jpg and b.jpg, with these points. The second lacks its middle landmark.
POINTS = [[[10.5, 20], [1300, 40.25], [50, 60]], [[11, 21], [float("nan")] * 2, [51, 61.5]]]
NAMES = ("tip", "base", "notch")

TPS = """LM=3
10.5 20
1300 40.25
50 60
IMAGE=a.jpg
ID=7
SCALE=0.002
LM=3
11 21
-1 -1
51 61.5
IMAGE=b.jpg
ID=8
SCALE=0.004
"""
LONG = """image,landmark,x,y
a.jpg,tip,10.5,20
a.jpg,base,1300,40.25
a.jpg,notch,50,60
b.jpg,tip,11,21
b.jpg,notch,51,61.5
"""
WIDE = """image,tip_x,tip_y,base_x,base_y,notch_x,notch_y
a.jpg,10.5,20,1300,40.25,50,60
b.jpg,11,21,,,51,61.5
"""
DEEPLABCUT = """scorer,me,me,me,me,me,me
bodyparts,tip,tip,base,base,notch,notch
coords,x,y,x,y,x,y
a.jpg,10.5,20,1300,40.25,50,60
b.jpg,11,21,,,51,61.5
"""
DLIB = """<?xml version='1.0' encoding='ISO-8859-1'?>
<dataset><images>
  <image file='a.jpg'><box top='1' left='1' width='9' height='9'>
    <part name='tip' x='10.5' y='20'/><part name='base' x='1300' y='40.25'/><part name='notch' x='50' y='60'/>
  </box></image>
  <image file='b.jpg'><box><part name='tip' x='11' y='21'/><part name='notch' x='51' y='61.5'/></box></image>
</images></dataset>
"""
COCO = json.dumps(
    {
        "categories": [{"id": 1, "name": "wing", "keypoints": NAMES}],
        "images": [{"id": 5, "file_name": "a.jpg", "height": 100}, {"id": 6, "file_name": "b.jpg", "height": 200}],
        "annotations": [
            {"image_id": 6, "category_id": 1, "keypoints": [11, 21, 2, 0, 0, 0, 51, 61.5, 1]},
            {"image_id": 5, "category_id": 1, "keypoints": [10.5, 20, 2, 1300, 40.25, 2, 50, 60, 2]},
        ],
    }
)
CVAT = """<annotations><version>1.1</version>
<image id="0" name="a.jpg" width="1400" height="100"><skeleton label="wing">
  <points label="tip" points="10.50,20.00"/><points label="base" occluded="1" points="1300.00,40.25"/>
  <points label="notch" points="50.00,60.00"/>
</skeleton></image>
<image id="1" name="b.jpg" width="1400" height="100"><skeleton label="wing">
  <points label="notch" points="51,61.5"/><points label="base" outside="1" points="5,5"/>
  <points label="tip" points="11,21"/>
</skeleton></image></annotations>
"""
LABEL_STUDIO = json.dumps(
    [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{image}"},
            "annotations": [
                {
                    "result": [
                        {
                            "original_width": 1400,
                            "original_height": 200,
                            "value": {"x": x / 14, "y": y / 2, "keypointlabels": [name]},
                        }
                        for name, (x, y) in zip(NAMES, points, strict=True)
                        if x > 0
                    ]
                }
            ],
        }
        for image, points in zip(("a.jpg", "b.jpg"), POINTS, strict=True)
    ]
)
SLEAP = """track,frame_idx,instance.score,tip.x,tip.y,tip.score,base.x,base.y,base.score,notch.x,notch.y,notch.score
track_0,0,0.9,10.5,20,0.9,1300,40.25,0.9,50,60,0.9
track_0,7,0.9,11,21,0.9,,,,51,61.5,0.9
"""
NTS = """" Two wings
1 2L 6 1 -999 DIM=2
a.jpg b.jpg
10.5 20 1300 40.25
50 60
11 21 -999 -999 51 61.5
"""
MORPHOLOGIKA = """[Individuals]
2
[Landmarks]
3
[Dimensions]
2
[Names]
a.jpg
b.jpg
[Rawpoints]
'a.jpg
10.5 20
1300 40.25
50 60

'b.jpg
11 21
9999 9999
51 61.5
"""

# One specimen, with the first points above.
STEREOMORPH = """<shapes type=list>
\t<scaling type=vector names=FALSE length=1 as.numeric=TRUE >0.5</scaling>
\t<landmarks.pixel type=matrix rownames=TRUE colnames=FALSE nrow=3 ncol=2 as.numeric=TRUE >
\t\ttip\t10.5\t20
\t\tbase\t1300\t40.25
\t\tnotch\t50\t60
\t</landmarks.pixel>
\t<landmarks.scaled type=matrix rownames=TRUE>
\t\ttip\t5.25\t-10
\t</landmarks.scaled>
\t<curves.pixel type=list>
\t\t<edge type=matrix rownames=FALSE>
\t\t\t1\t2
\t\t</edge>
\t</curves.pixel>
</shapes>
"""
IMAGEJ = " ,Area,Mean,X,Y\n1,0,93,10.500,20\n2,0,81,1300,40.250\n3,0,77,50,60\n"
NAPARI = "index,axis-0,axis-1\n0.0,20,10.5\n1.0,40.25,1300\n2.0,60,50\n"
FIRST = dict(zip(NAMES, POINTS[0], strict=True))
LABELME = json.dumps(
    {
        "shapes": [
            *({"label": name, "points": [point], "shape_type": "point"} for name, point in FIRST.items()),
            {"label": "wing", "points": [[1, 1], [9, 9]], "shape_type": "rectangle"},
        ],
        "imagePath": "..\\photos\\a.jpg",
        "imageWidth": 1400,
        "imageHeight": 100,
    }
)
MARKUPS = json.dumps(
    {
        "markups": [
            {
                "coordinateSystem": "LPS",
                "controlPoints": [{"label": name, "position": [*point, 0]} for name, point in FIRST.items()],
            }
        ]
    }
)
FCSV = "# Markups fiducial file version = 4.10\n# CoordinateSystem = 0\n" + "".join(
    f"node,{-x},{-y},0,0,0,0,1,1,1,0,{name},,\n" for name, (x, y) in FIRST.items()
)
ISBI = "10.5,20\n1300,40.25\n50,60\n3\n1\n"

NUDGES = """stroke,surface,x,y,z
a,femoral cartilage,1.5,-2,3
a,2,4,5.25,6
"b 2",tibia,-40,10,0.5
"""
