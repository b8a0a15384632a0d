package codec_test

import (
	"bytes"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"qalsh/events"
	"qalsh/events/codec"
)

func TestEncodingIsTheLibrarysOwn(t *testing.T) {
	for seed := range 30 {
		sameAsLibrary(t, rapid.Make[events.Transcript]().Example(seed))
		sameAsLibrary(t, rapid.Make[events.Call]().Example(seed))
		sameAsLibrary(t, rapid.Make[events.Event]().Example(seed))
	}
}

func sameAsLibrary[T any](t *testing.T, v T) {
	t.Helper()
	var want bytes.Buffer
	encoder := msgpack.NewEncoder(&want)
	encoder.SetCustomStructTag("json")
	encoder.SetOmitEmpty(true)
	encoder.UseCompactInts(true)
	if err := encoder.Encode(&v); err != nil {
		t.Fatal(err)
	}
	if got := codec.Encode(&v); !bytes.Equal(got, want.Bytes()) {
		t.Fatalf("%+v\nis encoded as %x\nand by the library as %x", v, got, want.Bytes())
	}
}
