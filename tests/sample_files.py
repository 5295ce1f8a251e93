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
ISBI = "10.5,20\n1300,40.25\n50,60\n3\n1\n"

NUDGES = """stroke,surface,x,y,z
a,femoral cartilage,1.5,-2,3
a,2,4,5.25,6
"b 2",tibia,-40,10,0.5
"""
