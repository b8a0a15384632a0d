package main

import (
	"runtime"
	"runtime/debug"
)

// The collector's own floor of 4 MiB would have it run during a short command,
// every few calls in a daemon, and every few chunks of a copy.
const (
	firstGCPercent = 400 // also scales the floor, to 16 MiB
	heapFloorBytes = 8 << 20
)

// heapFloor is never touched, so it takes no memory itself.
var heapFloor []byte //nolint:unused // only the collector reads it

// raiseHeapFloor puts the first collection off. After it, a dead weight does
// the job, since a high percentage would also multiply a large heap.
func raiseHeapFloor() {
	usual := debug.SetGCPercent(firstGCPercent)
	runtime.AddCleanup(new(*byte), func(percent int) {
		heapFloor = make([]byte, heapFloorBytes)
		debug.SetGCPercent(percent)
	}, usual)
}
