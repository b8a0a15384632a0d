package receipt

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"qalsh/events/text"
)

// maxQuotedBytes bounds how much of a bad file an error repeats.
const maxQuotedBytes = 200

// sameJSON reports the first place where two valid JSON documents differ in
// anything but spacing, escapes and the order of keys. It reads got only as far
// as it follows want, so hostile nesting costs nothing.
func sameJSON(got, want []byte) error {
	if bytes.Equal(bytes.TrimSpace(got), want) {
		return nil
	}
	var wanted any
	if err := exactDecoder(want).Decode(&wanted); err != nil {
		return err
	}
	return matchValue(exactDecoder(got), wanted, "")
}

func exactDecoder(data []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder
}

func matchValue(got *json.Decoder, want any, path string) error {
	token, err := got.Token()
	if err != nil {
		return err
	}
	switch want := want.(type) {
	case map[string]any:
		if token == json.Delim('{') {
			return matchObject(got, want, path)
		}
	case []any:
		if token == json.Delim('[') {
			return matchArray(got, want, path)
		}
	default:
		if token == want {
			return nil
		}
	}
	return mismatch(path, "does not agree with the rest of it")
}

func matchObject(got *json.Decoder, want map[string]any, path string) error {
	for got.More() {
		token, err := got.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		value, ok := want[key]
		if !ok {
			return mismatch(path+"."+key, "is repeated, or does not belong there")
		}
		delete(want, key)
		if err := matchValue(got, value, path+"."+key); err != nil {
			return err
		}
	}
	if len(want) > 0 {
		return mismatch(path+"."+slices.Min(slices.Collect(maps.Keys(want))), "is missing")
	}
	_, err := got.Token()
	return err
}

func matchArray(got *json.Decoder, want []any, path string) error {
	for _, value := range want {
		if err := matchValue(got, value, path); err != nil {
			return err
		}
	}
	if got.More() {
		return mismatch(path, "has too many items")
	}
	_, err := got.Token()
	return err
}

func mismatch(path, problem string) error {
	return fmt.Errorf("%s %s", text.Quote(text.Clip(path, maxQuotedBytes)), problem)
}
