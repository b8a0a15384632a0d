package main

// heapFloorBytes is what the collector takes the heap to hold at least. With
// its own floor of 4 MiB it would run every few calls, and every few chunks of a copy.
const heapFloorBytes = 12 << 20

// heapFloor is never touched, so it takes no memory itself. Raising GOGC instead would also multiply a large heap.
var heapFloor []byte //nolint:unused // only the collector reads it

func raiseHeapFloor() { heapFloor = make([]byte, heapFloorBytes) }
