package files

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// binaryProbeBytes is how far into its text a NUL marks a file as binary. One
// further on, as a crash leaves in a log, does not.
const binaryProbeBytes = 64 << 10

// decoder drops a byte order mark, and turns UTF-16 that has one into UTF-8. All other bytes pass as they are.
func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// isBinary reports whether a chunk of text, from offset on, shows its file to be binary.
func isBinary(chunk []byte, offset int64) bool {
	return offset < binaryProbeBytes && bytes.IndexByte(chunk[:min(int64(len(chunk)), binaryProbeBytes-offset)], 0) >= 0
}

// decode returns the text of a file that is to be edited.
func decode(raw []byte) (string, error) {
	decoded, _, err := transform.Bytes(decoder(), raw)
	if err != nil {
		return "", err
	}
	if isBinary(decoded, 0) {
		return "", errors.New("it holds NUL bytes, so it is binary, or UTF-16 without a byte order mark: replace it whole with `qalsh cp`")
	}
	if again, err := encodeLike(raw, decoded); err != nil || !bytes.Equal(again, raw) {
		return "", errors.New("it is marked as UTF-16 but is damaged, and an edit would change other bytes: replace it whole with `qalsh cp`")
	}
	return string(decoded), nil
}

// encodeLike is the reverse of decoding the file raw.
func encodeLike(raw, decoded []byte) ([]byte, error) {
	const utf8Mark = "\uFEFF"
	switch {
	case bytes.HasPrefix(raw, []byte{0xFF, 0xFE}):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(decoded)
	case bytes.HasPrefix(raw, []byte{0xFE, 0xFF}):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes(decoded)
	case bytes.HasPrefix(raw, []byte(utf8Mark)):
		return append([]byte(utf8Mark), decoded...), nil
	}
	return decoded, nil
}
