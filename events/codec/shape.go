package codec

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// The msgpack library trusts declared lengths and recurses without limit, and
// both are fatal in Go. These bound what a message can make it allocate.
const (
	MaxDepth  = 24
	MaxValues = 1 << 18
	// MaxContainers is lower because one byte of input can stand for a whole struct.
	MaxContainers = 1 << 16
)

var errTruncated = errors.New("it ends inside a value")

type walk struct {
	rest       []byte
	values     int
	containers int
}

func checkShape(data []byte) error {
	w := walk{rest: data}
	if err := w.value(0); err != nil {
		return err
	}
	if len(w.rest) > 0 {
		return fmt.Errorf("%d bytes follow the value", len(w.rest))
	}
	return nil
}

func (w *walk) value(depth int) error {
	if w.values++; w.values > MaxValues {
		return fmt.Errorf("it holds more than %d values", MaxValues)
	}
	if len(w.rest) == 0 {
		return errTruncated
	}
	code := w.rest[0]
	w.rest = w.rest[1:]
	switch {
	case msgpcode.IsFixedNum(code), code == msgpcode.True, code == msgpcode.False:
		return nil
	case code == msgpcode.Nil: // decodes to a zero struct, so it costs as much as an empty map
		return w.items(0, depth)
	case msgpcode.IsFixedString(code):
		return w.skip(uint64(code & msgpcode.FixedStrMask))
	case msgpcode.IsFixedArray(code):
		return w.items(uint64(code&msgpcode.FixedArrayMask), depth)
	case msgpcode.IsFixedMap(code):
		return w.items(2*uint64(code&msgpcode.FixedMapMask), depth)
	case code >= msgpcode.Uint8 && code <= msgpcode.Uint64:
		return w.skip(1 << (code - msgpcode.Uint8))
	case code >= msgpcode.Int8 && code <= msgpcode.Int64:
		return w.skip(1 << (code - msgpcode.Int8))
	case code >= msgpcode.Bin8 && code <= msgpcode.Bin32:
		return w.sized(1<<(code-msgpcode.Bin8), w.skip)
	case code >= msgpcode.Str8 && code <= msgpcode.Str32:
		return w.sized(1<<(code-msgpcode.Str8), w.skip)
	case code == msgpcode.Array16, code == msgpcode.Array32:
		return w.sized(2<<(code-msgpcode.Array16), func(n uint64) error { return w.items(n, depth) })
	case code == msgpcode.Map16, code == msgpcode.Map32:
		return w.sized(2<<(code-msgpcode.Map16), func(n uint64) error { return w.items(2*n, depth) })
	}
	return fmt.Errorf("msgpack type 0x%02x is not used by qalsh", code)
}

// sized reads a big-endian length of the given width and hands it to body.
func (w *walk) sized(width int, body func(uint64) error) error {
	if len(w.rest) < width {
		return errTruncated
	}
	var n uint64
	for _, b := range w.rest[:width] {
		n = n<<8 | uint64(b)
	}
	w.rest = w.rest[width:]
	return body(n)
}

func (w *walk) skip(n uint64) error {
	if n > uint64(len(w.rest)) {
		return errTruncated
	}
	w.rest = w.rest[n:]
	return nil
}

func (w *walk) items(n uint64, depth int) error {
	if depth >= MaxDepth {
		return fmt.Errorf("it nests deeper than %d", MaxDepth)
	}
	if w.containers++; w.containers > MaxContainers {
		return fmt.Errorf("it holds more than %d maps and arrays", MaxContainers)
	}
	for range n {
		if err := w.value(depth + 1); err != nil {
			return err
		}
	}
	return nil
}
