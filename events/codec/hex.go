package codec

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
)

// ParseHex fills into from exactly as many hex digits as it has room for.
func ParseHex(into []byte, digits string) error {
	if len(digits) != 2*len(into) {
		return fmt.Errorf("want %d hex digits, got %d", 2*len(into), len(digits))
	}
	_, err := hex.Decode(into, []byte(digits))
	return err
}

// HexToJSON writes bytes as a JSON string of hex digits. Fixed-size types use
// it from MarshalJSON, not MarshalText, which msgpack would pick up too.
func HexToJSON(raw []byte) []byte {
	out := make([]byte, 0, 2*len(raw)+2)
	return append(hex.AppendEncode(append(out, '"'), raw), '"')
}

// HexFromJSON is the inverse of HexToJSON.
func HexFromJSON(into, data []byte) error {
	var digits string
	if err := json.Unmarshal(data, &digits); err != nil {
		return err
	}
	return ParseHex(into, digits)
}
