"""ROS 2 bags as a robot would record them."""

import cv2
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from scipy.spatial.transform import Rotation

from vision_uq.data.bags.messages import type_store

STORE = type_store()
# A stamp of today, in nanoseconds. A float64 of seconds cannot hold it exactly.
START = 1_767_000_000_123_456_789
CAMERA_FRAME = "camera_optical_frame"
# A camera that looks ahead and a little down, from the front left of the body.
MOUNT = np.eye(4)
MOUNT[:3, :3] = Rotation.from_euler("ZYX", [-90, 0, -100], degrees=True).as_matrix()
MOUNT[:3, 3] = (0.3, 0.1, 0.5)


def new(name, *fields, **named):
    package, kind = name.split("/")
    return STORE.types[f"{package}/msg/{kind}"](*fields, **named)


def header(stamp, frame):
    return new("std_msgs/Header", new("builtin_interfaces/Time", *divmod(stamp, 10**9)), frame)


def raw_image(stamp, pixels, encoding="rgb8", frame=CAMERA_FRAME, padding=0, height=None):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, padding)])
    size = (height or len(pixels), pixels.shape[1])
    is_big = int(pixels.dtype.byteorder == ">")
    return new("sensor_msgs/Image", header(stamp, frame), *size, encoding, is_big, rows.shape[1], rows.ravel())


def compressed_image(stamp, pixels, stated="rgb8; png compressed bgr8"):
    """`pixels` are as OpenCV holds them."""
    content = cv2.imencode(".jpg" if "jpeg" in stated else ".png", pixels)[1].ravel()
    return new("sensor_msgs/CompressedImage", header(stamp, CAMERA_FRAME), stated, content)


def camera_info(stamp, camera, frame=CAMERA_FRAME):
    return new(
        "sensor_msgs/CameraInfo",
        header(stamp, frame),
        height=camera.height,
        width=camera.width,
        distortion_model="plumb_bob",
        d=np.array(camera.distortion or [0.0] * 5),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.c_[camera.matrix * [[0.9], [0.9], [1]], np.zeros(3)].ravel(),
        binning_x=0,
        binning_y=0,
        roi=new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def quaternion(pose):
    return new("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())


def odometry(stamp, pose):
    place = new("geometry_msgs/Pose", new("geometry_msgs/Point", *pose[:3, 3]), quaternion(pose))
    still = new("geometry_msgs/Twist", *[new("geometry_msgs/Vector3", 0.0, 0.0, 0.0)] * 2)
    return new(
        "nav_msgs/Odometry",
        header(stamp, "odom"),
        "base_link",
        new("geometry_msgs/PoseWithCovariance", place, np.zeros(36)),
        new("geometry_msgs/TwistWithCovariance", still, np.zeros(36)),
    )


def transforms(*links):
    """Each link is a parent, a child, and the child's pose in the parent."""
    stamped = [
        new(
            "geometry_msgs/TransformStamped",
            header(0, parent),
            child,
            new("geometry_msgs/Transform", new("geometry_msgs/Vector3", *pose[:3, 3]), quaternion(pose)),
        )
        for parent, child, pose in links
    ]
    return new("tf2_msgs/TFMessage", stamped)


def record(folder, topics, storage="sqlite3"):
    """Write each topic's list of messages. They are recorded later than they are stamped, as real ones are."""
    with Writer(folder, version=8, storage_plugin=StoragePlugin[storage.upper()]) as writer:
        for topic, messages in topics.items():
            connection = writer.add_connection(topic, messages[0].__msgtype__, typestore=STORE)
            for index, message in enumerate(messages):
                recorded = START + 10**8 + index * 10**7
                writer.write(connection, recorded, STORE.serialize_cdr(message, message.__msgtype__))
    return folder


def record_drive(folder, stamps, photos, camera, bodies_in_odom):
    """A robot with a camera on `MOUNT`, whose odometry has the stamps of its RGB photos."""
    topics = {
        "/camera/image_raw": [raw_image(stamp, photo) for stamp, photo in zip(stamps, photos, strict=True)],
        "/camera/camera_info": [camera_info(stamps[0], camera)],
        "/odom": [odometry(stamp, pose) for stamp, pose in zip(stamps, bodies_in_odom, strict=True)],
        "/tf_static": [transforms(("base_link", CAMERA_FRAME, MOUNT))],
    }
    return record(folder, topics, "mcap")


def pose_of(position, orientation):
    """(4, 4), from the two parts of a pose or a transform."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat([orientation.x, orientation.y, orientation.z, orientation.w]).as_matrix()
    pose[:3, 3] = (position.x, position.y, position.z)
    return pose
