"""The five scripts as a user runs them, for the benchmarks that time whole commands."""

import importlib


def five_commands(folder: str, building: str, training: str, testing: str) -> dict[str, str]:
    """Each script's flags. The arguments after `folder` name the data and the model, and any other settings."""
    chains, others = f"--cleaned_reasoning_path {folder}/cot.pkl", f"--counterfactual_path {folder}/cf.pkl"
    return {
        "build_cot_answers": f"{building} --teacher evidence --output_path {folder}/cot.pkl",
        "build_counterfactual": f"{building} {chains} --teacher evidence --output_path {folder}/cf.pkl",
        "build_biased_questions": f"{building} {chains} --output_path {folder}/biased.pkl",
        "CASE_train": f"{training} {chains} {others} --biased_questions_path {folder}/biased.pkl "
        f"--enable_stage1_answer_only_qbody_mask_data --output_dir {folder}/lora",
        "CASE_test": f"{testing} {others} --adapter_path {folder}/lora --mask_question_on_answer --use_few_shot "
        f"--save_dir {folder}/scores",
    }


def run_script(name: str, flags: str) -> None:
    importlib.import_module(name).main(flags.split())
