// Package codec is qalsh's one binary encoding: msgpack, with structs as maps
// keyed by their JSON names and empty fields left out. A value therefore has
// exactly one encoding, and a field added later changes no earlier hash.
package codec

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// Encode returns the canonical encoding of v. T must hold no map and no
// interface, since their encodings are not stable.
func Encode[T any](v *T) []byte {
	var out bytes.Buffer
	out.Grow(1024)
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&out)
	planFor(reflect.TypeFor[T]()).write(encoder, reflect.ValueOf(v).Elem())
	return out.Bytes()
}

// Decode reads one value from bytes that may be hostile. The result shares no
// memory with data.
func Decode[T any](data []byte) (*T, error) {
	if err := checkShape(data); err != nil {
		return nil, fmt.Errorf("malformed message: %w", err)
	}
	decoder := msgpack.GetDecoder()
	defer msgpack.PutDecoder(decoder)
	decoder.Reset(bytes.NewReader(data))
	decoder.SetCustomStructTag("json")
	v := new(T)
	if err := decoder.Decode(v); err != nil {
		return nil, fmt.Errorf("malformed message: %w", err)
	}
	return v, nil
}
