package merkle

import (
	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
)

// Peaks returns all that Resume needs beside the size.
func (f *Frontier) Peaks() []events.Hash {
	peaks := make([]events.Hash, len(f.peaks))
	for i, peak := range f.peaks {
		peaks[i] = events.Hash(peak)
	}
	return peaks
}

// Resume returns the frontier that had this size and these peaks.
func Resume(size int64, peaks []events.Hash) *Frontier {
	f := &Frontier{size: size, peaks: make([]tlog.Hash, len(peaks))}
	for i, peak := range peaks {
		f.peaks[i] = tlog.Hash(peak)
	}
	return f
}
