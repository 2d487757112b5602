"""Reading ROS 2 bags: a camera's images and intrinsics, and the robot that carries it."""
