package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/transparency-dev/formats/proof"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

const (
	fileVersion = 1
	// MaxFileBytes bounds a receipt as JSON, where an escape spends six bytes on one.
	MaxFileBytes = 6 * events.MaxReplyBytes
)

// file is a receipt as it is saved. The id comes first, so that a file of
// many receipts can be searched without parsing them.
type file struct {
	ID         string             `json:"req_id"`
	Version    int64              `json:"receipt_version"`
	Device     identity.Key       `json:"device_key"`
	Hash       events.Hash        `json:"transcript_sha256"`
	Transcript *events.Transcript `json:"transcript"`
	Proof      string             `json:"tlog_proof"`
	Anchors    []events.Anchoring `json:"anchors,omitempty"`
	Awaited    []events.Awaited   `json:"awaited,omitempty"`
}

// Marshal returns a receipt as one line of JSON, with no newline. The receipt
// must have been verified, or have come from Parse: JSON cannot spell every time.
func Marshal(r *events.Receipt, device identity.Key) []byte { return must(marshal(r, device)) }

func marshal(r *events.Receipt, device identity.Key) ([]byte, error) {
	inclusion := proof.TLogProof{Index: uint64(r.Index), Hashes: convert[[32]byte](r.Inclusion), Checkpoint: []byte(r.Checkpoint)}
	return marshalLine(&file{
		ID: r.Transcript.Request.Body.ID, Version: fileVersion, Device: device,
		Hash: r.Transcript.Hash(), Transcript: &r.Transcript, Proof: string(inclusion.Marshal()),
		Anchors: r.Anchors, Awaited: r.Awaited,
	})
}

func marshalLine[T any](value *T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return escapeUnsafe(bytes.TrimSuffix(out.Bytes(), []byte("\n"))), err
}

// escapeUnsafe makes JSON safe to print. An action is not sanitised, and
// encoding/json lets C1 controls and bidirectional overrides through.
func escapeUnsafe(data []byte) []byte {
	if text.IsSanitised(string(data)) {
		return data
	}
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if text.IsSanitised(string(r)) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// Parse reads what Marshal wrote, however it has been spaced, escaped or
// ordered since, and refuses any other difference. It verifies nothing, and the
// key that it returns is only the file's claim: compare it with a pinned one.
func Parse(data []byte) (r *events.Receipt, device identity.Key, err error) {
	if len(data) > MaxFileBytes || !utf8.Valid(data) {
		return nil, device, fmt.Errorf("this is not a receipt, which is UTF-8 text of at most %d bytes", MaxFileBytes)
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if r, device, err = unmarshal(data); err != nil {
		return nil, identity.Key{}, err
	}
	// encoding/json overlooks unknown, repeated, missing and miscased keys, and
	// much else. Writing the receipt out again shows whatever it overlooked.
	canonical, err := marshal(r, device)
	if err == nil {
		err = sameJSON(data, canonical)
	}
	if err != nil {
		return nil, identity.Key{}, fmt.Errorf("the receipt was altered: %w", err)
	}
	return r, device, nil
}

func unmarshal(data []byte) (r *events.Receipt, device identity.Key, err error) {
	var saved file
	err = json.Unmarshal(data, &saved)
	switch {
	case saved.Version > fileVersion:
		return nil, device, fmt.Errorf("the receipt has format version %d and this release reads %d: upgrade qalsh", saved.Version, fileVersion)
	case err != nil:
		return nil, device, fmt.Errorf("this is not a receipt, or it is damaged: %s", text.Clip(text.Visible(err.Error()), maxQuotedBytes))
	case saved.Version != fileVersion, saved.Transcript == nil:
		return nil, device, errors.New("this is not a receipt: `qalsh receipt ID` prints one")
	}
	var inclusion proof.TLogProof
	if inclusion.Unmarshal([]byte(saved.Proof)) != nil || inclusion.Index > math.MaxInt64 {
		return nil, device, errors.New("the receipt's tlog_proof is damaged")
	}
	return &events.Receipt{
		Transcript: *saved.Transcript, Index: int64(inclusion.Index),
		Inclusion: convert[events.Hash](inclusion.Hashes), Checkpoint: string(inclusion.Checkpoint),
		Anchors: saved.Anchors, Awaited: saved.Awaited,
	}, saved.Device, nil
}
