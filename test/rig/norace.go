//go:build !race

package rig

// Race says whether this test binary has the race detector, so that the daemons it starts can too.
const Race = false
