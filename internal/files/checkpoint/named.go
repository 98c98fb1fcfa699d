package checkpoint

import (
	"io"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// What follows is for weights that are not the decoder's, whose tensors go by their own names.

// Named is a tensor as its file has it.
type Named struct {
	DType arch.DType
	Shape []int64
	Data  *io.SectionReader // from its first element to, at least, its last
}

// ParseSafetensors checks a file's header and gives its tensors. An error continues a sentence that starts
// with the file's name.
func ParseSafetensors(file *io.SectionReader) (map[string]Named, error) {
	entries, err := parseHeader(file, file.Size())
	if err != nil {
		return nil, err
	}
	tensors := make(map[string]Named, len(entries))
	for name, e := range entries {
		tensors[name] = Named{e.DType, e.Shape, io.NewSectionReader(file, e.Offsets[0], e.Offsets[1]-e.Offsets[0])}
	}
	return tensors, nil
}

// Impostor recognises what a failed download leaves in place of a file.
// It gives the rest of a sentence about that file, or nothing.
func Impostor(file io.ReaderAt) string {
	start := make([]byte, userfile.StartBytes)
	n, _ := file.ReadAt(start, 0) // a file that cannot be read is as good as empty
	return userfile.Impostor(start[:n])
}
