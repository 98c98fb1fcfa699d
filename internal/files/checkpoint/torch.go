package checkpoint

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/nlpodyssey/gopickle/pickle"
	"github.com/nlpodyssey/gopickle/types"

	"github.com/lockstep/lockstep/internal/arch"
)

// torchFile is what torch.save writes: a zip file with a pickle, and beside it each storage, uncompressed.
// Only the pickle is read here, since gopickle's own loader would hold all tensors in memory as float32.
type torchFile struct {
	file    *io.SectionReader
	members map[string]*zip.File // by their paths below the one folder
}

var storageTypes = map[string]arch.DType{
	"FloatStorage": arch.F32, "HalfStorage": arch.F16, "BFloat16Storage": arch.BF16,
}

func parseTorch(file *io.SectionReader) (map[string]Named, error) {
	if problem := Impostor(file); problem != "" {
		return nil, errors.New(problem)
	}
	archive, err := zip.NewReader(file, file.Size())
	if err != nil {
		return nil, errors.New("is truncated, or not the zip file that torch.save writes since PyTorch 1.6: download or save it again")
	}
	t := torchFile{file, map[string]*zip.File{}}
	for _, member := range archive.File {
		_, name, _ := strings.Cut(member.Name, "/")
		t.members[name] = member
	}
	tensors, err := t.stateDict()
	if err != nil {
		return nil, fmt.Errorf("does not hold a plain state dict (%.120q): download or save it again", err.Error())
	}
	return tensors, nil
}

func (t torchFile) stateDict() (tensors map[string]Named, err error) {
	// A pickle is untyped: gopickle panics on some wrong ones, and so do the type assertions below.
	defer func() {
		if cause := recover(); cause != nil {
			tensors, err = nil, fmt.Errorf("%v", cause)
		}
	}()
	program, err := t.readPickle()
	if err != nil {
		return nil, err
	}
	unpickler := pickle.NewUnpickler(bytes.NewReader(program))
	unpickler.FindClass, unpickler.PersistentLoad = findClass, t.storage
	root, err := unpickler.Load()
	if err != nil {
		return nil, err
	}
	tensors = map[string]Named{}
	if ordered, ok := root.(*types.OrderedDict); ok {
		for name, entry := range ordered.Map {
			tensors[name.(string)] = entry.Value.(Named)
		}
		return tensors, nil
	}
	for _, entry := range *root.(*types.Dict) {
		tensors[entry.Key.(string)] = entry.Value.(Named)
	}
	return tensors, nil
}

// readPickle reads to the end, where the checksum is verified.
func (t torchFile) readPickle() ([]byte, error) {
	const maxPickleBytes = 16 << 20
	member := t.members["data.pkl"]
	if member == nil || member.UncompressedSize64 > maxPickleBytes {
		return nil, errors.New("data.pkl is missing or too large")
	}
	content, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

// function is a Python callable.
type function func(args ...any) (any, error)

func (f function) Call(args ...any) (any, error) { return f(args...) }

// findClass knows only what a state dict needs, so a file can run nothing.
func findClass(module, name string) (any, error) {
	switch dtype, isStorage := storageTypes[name]; {
	case module == "torch" && isStorage:
		return dtype, nil
	case module == "torch._utils" && name == "_rebuild_tensor_v2":
		return function(rebuildTensor), nil
	case module == "torch._utils" && name == "_rebuild_parameter":
		return function(func(args ...any) (any, error) { return args[0], nil }), nil
	}
	return nil, fmt.Errorf("it needs %s.%s", module, name)
}

// storage resolves ("storage", type, key, device, elements).
func (t torchFile) storage(id any) (any, error) {
	fields := *id.(*types.Tuple)
	name := path.Join("data", fields[2].(string))
	member := t.members[name]
	if member == nil || member.Method != zip.Store {
		return nil, fmt.Errorf("%s is missing or compressed", name)
	}
	offset, err := member.DataOffset()
	if err != nil || offset > t.file.Size() || member.UncompressedSize64 > uint64(t.file.Size()-offset) {
		return nil, fmt.Errorf("%s is damaged", name)
	}
	return Named{DType: fields[1].(arch.DType), Data: io.NewSectionReader(t.file, offset, int64(member.UncompressedSize64))}, nil
}

// rebuildTensor takes (storage, offset, shape, strides, ...), all counted in elements.
func rebuildTensor(args ...any) (any, error) {
	s, offset, shape, strides := args[0].(Named), int64(args[1].(int)), *args[2].(*types.Tuple), *args[3].(*types.Tuple)
	size := int64(s.DType.BlockBytes())
	if offset < 0 || offset > s.Data.Size()/size {
		return nil, errors.New("a tensor lies outside its storage")
	}
	s.Data, s.Shape = io.NewSectionReader(s.Data, offset*size, s.Data.Size()-offset*size), make([]int64, len(shape))
	for axis, dense := len(shape)-1, int64(1); axis >= 0; axis-- {
		s.Shape[axis] = int64(shape[axis].(int))
		if s.Shape[axis] > 1 && int64(strides[axis].(int)) != dense {
			return nil, errors.New("a tensor is not contiguous")
		}
		dense *= s.Shape[axis]
	}
	return s, nil
}
