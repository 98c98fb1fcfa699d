package cpu

import "golang.org/x/sys/unix"

const mapFlags = unix.MAP_PRIVATE | unix.MAP_ANON

func adviseHugePages([]byte) {}

func yield() {}
