package files

import (
	"context"
	"crypto/sha256"
	"io"
	"sync"

	"qalsh/events"
)

// ringBuffers is how far reading may run ahead of hashing.
const ringBuffers = 4

type ring [ringBuffers][events.CopyChunkBytes]byte

var rings = sync.Pool{New: func() any { return new(ring) }}

// pump copies src to dst in flat memory, and hashes the bytes on another core meanwhile.
func pump(ctx context.Context, dst io.Writer, src io.Reader) (size int64, hash string, err error) {
	buffers := rings.Get().(*ring)
	defer rings.Put(buffers)
	// One buffer is being filled and one hashed, so none is reused while it waits here.
	filled := make(chan []byte, ringBuffers-2)
	sum := make(chan events.Hash)
	go func() {
		digest := sha256.New()
		for chunk := range filled {
			digest.Write(chunk)
		}
		sum <- events.Hash(digest.Sum(nil))
	}()
	size, err = buffers.copy(ctx, dst, src, filled)
	close(filled)
	return size, (<-sum).String(), err
}

func (r *ring) copy(ctx context.Context, dst io.Writer, src io.Reader, filled chan<- []byte) (size int64, err error) {
	for next := 0; ctx.Err() == nil; {
		n, err := src.Read(r[next][:])
		if chunk := r[next][:n]; n > 0 {
			filled <- chunk
			if _, err := dst.Write(chunk); err != nil {
				return size, err
			}
			size += int64(n)
			next = (next + 1) % ringBuffers
		}
		if err == io.EOF {
			return size, nil
		}
		if err != nil {
			return size, err
		}
	}
	return size, ctx.Err()
}

func hashOf(data []byte) string { return events.Hash(sha256.Sum256(data)).String() }
