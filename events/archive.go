package events

// Archive describes the compressed files that hold a log's old frames.
type Archive struct {
	Folder string `json:"folder"`
	Files  int64  `json:"files"`
	// Frames is how many they hold, from the log's first.
	Frames uint64 `json:"frames"`
	Bytes  int64  `json:"bytes"`
}
